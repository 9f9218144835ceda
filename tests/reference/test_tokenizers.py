"""Token ids, start tokens and contexts against transformers and lm-eval. Run with `pytest -m reference`.

`python -m reference.test_tokenizers`, in the folder `tests`, writes token_ids.json again.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from fastppl import Scorer
from fastppl.exporter.families import FAMILIES
from fastppl.exporter.tokenizer import classes as tokenizer_classes
from helpers import make_checkpoint
from reference.tokenizer_cases import CASES, METASPACE, TEXTS, TOKEN_IDS, pieces_tokenizer, write_case

pytestmark = pytest.mark.reference

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = ["distilbert/distilgpt2", "EleutherAI/pythia-70m", CHAT_MODEL]
PAIRS = [
    ("Say hello in German.\n\n", "Hallo!"),
    ("The capital of France is ", "Paris."),
    ("The capital of France is", " Paris."),
    ("the riv", "er rose"),
    ("def f():\n    ", "return  12"),
    ("a list:\n", "\nthe first"),
    ("東京は\u3000", "「首都」です"),
    ("", "the river"),
    (" ", "the river"),
]


def token_ids(folder):
    from transformers import AutoTokenizer

    found = {}
    for index, name in enumerate(CASES):
        tokenizer = AutoTokenizer.from_pretrained(write_case(folder / str(index), name))
        found[name] = {
            "plain": [
                tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True) for text in TEXTS
            ],
            "special": [tokenizer.encode(text, split_special_tokens=False) for text in TEXTS],
        }
    return found


def test_the_stored_ids_are_what_transformers_gives(tmp_path):
    assert json.loads(TOKEN_IDS.read_bytes()) == token_ids(tmp_path)


def test_each_model_type_has_the_tokenizer_class_that_transformers_registers():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    known = {*tokenizer_classes.CLASSES, tokenizer_classes.GENERIC}
    theirs = {
        kind: TOKENIZER_MAPPING_NAMES.get(kind) for kind in (*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *FAMILIES)
    }
    assert {kind: name for kind, name in theirs.items() if name in known} == tokenizer_classes.REGISTERED


@pytest.mark.parametrize("name", MODELS)
def test_a_trained_models_ids_are_those_of_transformers(name):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(name)
    ours = Scorer(name).tokenizer
    for text in (*TEXTS, *(path.read_text("utf-8") for path in Path(__file__).parents[2].glob("docs/*.md"))):
        expected = theirs.encode(text, add_special_tokens=False, split_special_tokens=True)
        assert ours.encode(text).tolist() == expected


def test_a_chat_model_starts_as_its_parent_does():
    from transformers import AutoConfig

    parent = AutoConfig.from_pretrained(CHAT_MODEL.removesuffix("-Instruct"))
    assert Scorer(CHAT_MODEL).settings["start_token"] == parent.bos_token_id


@pytest.fixture(params=[*MODELS, "legacy", "metaspace"])
def checkpoint(request, tmp_path):
    if request.param in MODELS:
        return request.param
    tokenizer = pieces_tokenizer(METASPACE) if request.param == "metaspace" else pieces_tokenizer()
    make_checkpoint(tmp_path, "llama", tokenizer=tokenizer)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(tmp_path)


def test_after_a_context_the_tokens_that_hold_a_character_of_the_text_are_scored(checkpoint):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from reference.oracle import log_probs

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float64)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint).backend_tokenizer
    tokenizer.post_processor = None  # It would trim the spaces off the offsets.
    scorer = Scorer(checkpoint, per_token=True)
    for context, text in PAIRS:
        joined = tokenizer.encode(context + text)
        first = next(index for index, (_, end) in enumerate(joined.offsets) if end > len(context))
        (row,) = scorer.score([text], [context]).to_pylist()
        assert row["token_ids"] == joined.ids[first:]
        assert row["bytes"] == len((context + text)[joined.offsets[first][0] :].encode())
        expected = log_probs(model, [scorer.settings["start_token"], *joined.ids])[first:]
        assert row["cross_entropy"] == pytest.approx(-np.mean(expected), abs=2e-3)


@pytest.mark.parametrize("window", [20, 64])
def test_lm_eval_takes_a_context_and_a_start_token_as_the_harness_does(window, checkpoint):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(checkpoint, max_length=window, dtype="float64", device="cpu")
    pairs = [*PAIRS, ("the river " * 30, "rose"), ("<s>the ", "river")]

    def is_taken(pair):
        """The harness fails where the context or the text has no token, and for a text beyond the window."""
        given, own = harness._encode_pair(*pair)
        return given and 0 < len(own) <= window

    pairs = [pair for pair in pairs if not pair[0] or is_taken(pair)]
    assert len(pairs) > len(PAIRS) - 2
    # They go one at a time, since the harness confuses requests that differ only in where they are cut.
    expected = [harness.loglikelihood([Instance("loglikelihood", {}, pair, 0)])[0] for pair in pairs]
    contexts, texts = zip(*pairs, strict=True)
    table = Scorer(checkpoint, protocol="lm-eval", window=window).score(texts, contexts)
    np.testing.assert_allclose(-table["nll"].to_numpy(), [value for value, _ in expected], rtol=1e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f" {json.dumps(name)}: {json.dumps(ids)}" for name, ids in token_ids(Path(scratch)).items()]
    TOKEN_IDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
