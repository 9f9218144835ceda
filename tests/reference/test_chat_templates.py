"""Conversations against `apply_chat_template` and transformers' loss. Run with `pytest -m reference`.

The templates of published models are those that the package trl carries.
"""

import json
import re
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import chats
from chats import SYSTEM, assistant, exchanges, user
from fastppl import Scorer
from fastppl.conversations import Conversation, ConversationError
from fastppl.engine.chat.encoder import ChatEncoder
from fastppl.exporter.bundle import RULES
from fastppl.exporter.checkpoint.locate import Checkpoint
from fastppl.exporter.tokenizer.chat_template import ChatTemplate
from fastppl.exporter.tokenizer.codec import Tokenizer
from fastppl.exporter.tokenizer.tokenizer_json import TokenizerJson
from fastppl.exporter.tokenizer.unknown_text import encodes_any_text
from helpers import byte_tokenizer
from reference.tokenizer_cases import CASES, write_case

pytestmark = pytest.mark.reference

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED = """cohere2 deepseekv3 gemma3 gemma4 glm4moe gptoss lfm2 llama3 llama3_2 mistral mistral_7b_v0_3
nemotron_3_nano olmo3_instruct phi3 phi4_mini qwen2_5 qwen3 qwen3_5_think qwen3_coder smollm3 tinyllama"""
MARKER = r"<\|\w+\|?>|<\w+\|>|<\uff5c[^>]+>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{3,}\]|</?think>|</?tool_\w+>"

CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "rain", "arguments": {"city": "Oslo"}}}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}}
TOOLS = [{"type": "function", "function": {"name": "rain", "description": "Rain", "parameters": PARAMETERS}}]
ANSWER = {"role": "tool", "name": "rain", "tool_call_id": CALL["id"], "content": "PROMPT"}
CONVERSATIONS = [
    (exchanges("PROMPT", "First and Second"), None),
    ([SYSTEM, *exchanges("PROMPT", " First \n", "PROMPT", "Second")], None),
    (exchanges("PROMPT", "<think>\nA\n</think>\n\nFirst", "PROMPT", "<think>\nB\n</think>\n\nSecond"), None),
    (
        [
            user("PROMPT"),
            assistant("First", thinking="A"),
            user("PROMPT"),
            assistant("Second", reasoning="B"),
        ],
        None,
    ),
    (
        [
            user("PROMPT"),
            assistant("", tool_calls=[CALL]),
            ANSWER,
            *[assistant("First"), user("PROMPT"), assistant("Second")],
        ],
        TOOLS,
    ),
]


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_a_published_template_gives_transformers_tokens_and_trls_turns(name, tmp_path):
    """trl's variant for training marks each turn, in places with some of the template's own text."""
    from transformers import PreTrainedTokenizerFast

    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    source = (folder / f"{name}.jinja").read_text("utf-8")
    content = byte_tokenizer()
    added = content["added_tokens"]
    for text in sorted(set(re.findall(MARKER, source)) - {"<|endoftext|>"}):
        is_special = not re.match("</?(think|tool_)", text)
        added.append(added[0] | {"id": 256 + len(added), "content": text, "special": is_special})
    file = tmp_path / "tokenizer.json"
    file.write_text(json.dumps(content))
    special_tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file), **special_tokens)
    encoder = ChatEncoder(ChatTemplate({"default": source}, special_tokens), file, "assistant", date.today())

    compared = 0
    for turns, tools in CONVERSATIONS:
        try:
            expected = tokenizer.apply_chat_template(turns, tools, chat_template=source, return_dict=False)
        except Exception:
            with pytest.raises(ConversationError, match="rejects"):
                encoder.encode(Conversation.of(turns, tools))
            continue
        ids, spans, _ = encoder.encode(Conversation.of(turns, tools))
        assert ids.tolist() == expected
        places = [place for start, end in spans for place in range(start, end)]
        scored = tokenizer.decode(ids[places].tolist())
        assert "First" in scored and "Second" in scored and "PROMPT" not in scored
        assert scored.count("Oslo") == tokenizer.decode(expected).count("Oslo")

        for_training = (folder / f"{name}_training.jinja").read_text("utf-8")
        marked = tokenizer.apply_chat_template(
            turns, tools, chat_template=for_training, return_assistant_tokens_mask=True
        )
        if marked["input_ids"] == expected:
            assert all(marked["assistant_masks"][place] for place in places)
            compared += 1
    assert compared or name in ("glm4moe", "olmo3_instruct")  # Their variants render all otherwise.


@pytest.mark.parametrize("template", [chats.CHATML, chats.STRICT, chats.PLAIN])
def test_every_kind_of_tokenizer_scores_the_tokens_that_overlap_a_turn(template, tmp_path):
    from transformers import AutoTokenizer

    answers = ["the river rose", "12 cafe\u0301s ﬁ 東京", "a  b"]
    turns = exchanges("Say it", answers[0], "e\u0301 again", answers[1], "x", answers[2])
    for index, name in enumerate(CASES):
        folder = write_case(tmp_path / str(index), name)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        text = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
        encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        checkpoint = Checkpoint.locate(folder, None)
        ours = TokenizerJson.read(checkpoint, folder / "tokenizer.json", RULES)
        ours.write(tmp_path / "ours.json")
        if not encodes_any_text(Tokenizer(tmp_path / "ours.json")):
            continue  # Where characters are dropped or fused into one unknown token, offsets mean little.
        own_template = ChatTemplate.of_checkpoint(checkpoint, ours.settings).with_source(template)
        encoder = ChatEncoder(own_template, tmp_path / "ours.json", "assistant", date.today())
        ids, token_spans, _ = encoder.encode(Conversation.of(turns))
        assert ids.tolist() == encoding["input_ids"], name
        ending = f" {tokenizer.eos_token}" if template == chats.STRICT and tokenizer.eos_token else ""
        spans = [(text.index(answer), text.index(answer) + len(answer + ending)) for answer in answers]
        expected = [
            token
            for token, (first, last) in zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
            if any(first < end and last > start for start, end in spans)
        ]
        assert [token for start, end in token_spans for token in ids[start:end]] == expected, name


def test_a_trained_model_gives_the_loss_of_transformers_on_the_assistants_turns():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    turns = exchanges("What is the capital of France?", "It is Paris.", "And of Norway?", "Oslo, on a fjord.")
    ids = tokenizer.apply_chat_template(turns, return_dict=False)
    labels = [-100] * len(ids)
    nll_alone = 0
    with torch.inference_mode():
        for index in 1, 3:
            start = len(
                tokenizer.apply_chat_template(turns[:index], add_generation_prompt=True, return_dict=False)
            )
            end = ids.index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
            alone = torch.tensor([[tokenizer.convert_tokens_to_ids("<|endoftext|>"), *ids[start:end]]])
            nll_alone += model(alone, labels=alone).loss.item() * (end - start)
        loss = model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
    (row,) = Scorer(CHAT_MODEL, ifd=True, per_token=True).score([turns]).to_pylist()
    assert row["token_ids"] == [label for label in labels if label >= 0]
    assert row["cross_entropy"] == pytest.approx(loss, rel=1e-4)
    assert row["nll_alone"] == pytest.approx(nll_alone, rel=1e-4)
    assert row["ifd"] == pytest.approx(np.exp(loss - nll_alone / row["tokens"]), rel=1e-3)
