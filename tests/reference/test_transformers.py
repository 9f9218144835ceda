"""Trained models against transformers itself. Run with `pytest -m reference`."""

import json
from pathlib import Path

import numpy as np
import pytest

from configs import CONFIGS, VOCABULARY
from fastppl import Scorer, Totals
from helpers import ADDS_BOS, DATA, END, byte_tokenizer, make_checkpoint, reference_ids, token_log_probs

pytestmark = pytest.mark.reference

MODELS = [
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "EleutherAI/pythia-70m",
]


def long_text():
    """Web pages where they are at hand, and otherwise this project's docs."""
    if (DATA / "web.jsonl").exists():
        return "\n\n".join(
            json.loads(line)["text"] for line in (DATA / "web.jsonl").read_bytes().splitlines()[:30]
        )
    return "\n".join(path.read_text("utf-8") for path in sorted(Path(__file__).parents[2].glob("docs/*.md")))


@pytest.mark.parametrize("name", MODELS)
def test_each_documents_cross_entropy_is_within_1e_4_of_transformers(name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from reference.oracle import document_log_probs

    # Pythia's attention logits are so large that float32 itself is noisier than the tolerance.
    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float64 if "pythia" in name else torch.float32
    )
    tokenizer = AutoTokenizer.from_pretrained(name)
    start = tokenizer.bos_token_id
    window = min(model.config.max_position_embeddings, 2048)
    ids = tokenizer.encode(long_text(), add_special_tokens=False)
    assert len(ids) > 2 * window + 100

    def check(label, text, **options):
        x = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        windowing = {"window": window, "stride": window, "start_token": start} | options
        expected = document_log_probs(model, x, **windowing)
        (row,) = (Scorer(name, **options) if options else scorer).score([text]).to_pylist()
        error = abs(row["cross_entropy"] / -np.mean(expected) - 1)
        print(f"{name}, {label}: {row['tokens']} tokens, relative error {error:.1e}")
        assert row["tokens"] == len(expected)
        assert error < 1e-4
        return len(x)

    scorer = Scorer(name)
    assert check("one token", "The") == 1
    check("mixed", "Zürich 東京 🙂\tx  =  12345;\n\n    <|endoftext|> is quoted here.")
    assert check("full window", tokenizer.decode(ids[:window])) == window
    check("three windows", tokenizer.decode(ids[: 2 * window + 100]))
    check("strided", tokenizer.decode(ids[:300]), window=128, stride=48)
    check("no start token", tokenizer.decode(ids[:300]), window=128, stride=128, start_token=None)


def test_published_figures_are_reproduced():
    text = "We study empirical scaling laws for language model performance on the cross-entropy loss."
    assert Totals.from_table(Scorer(MODELS[0]).score([text])).nll == pytest.approx(95.007, abs=1e-3)
    table = Scorer(MODELS[0], start_token="none").score(["lorem ipsum", "Happy Birthday!", "Bienvenue"])
    assert table["perplexity"][0].as_py() == pytest.approx(32.25, abs=0.01)
    assert np.mean(table["perplexity"]) == pytest.approx(646.75, rel=1e-4)


@pytest.mark.parametrize("window", [5, 1024])
def test_lm_eval_is_the_harness_itself(window):
    text = "We study empirical scaling laws for language model performance on the cross-entropy loss."
    (nll,) = Scorer(MODELS[0], protocol="lm-eval", window=window).score([text])["nll"].to_pylist()
    assert nll == pytest.approx({5: 110.104, 1024: 95.007}[window], abs=1e-3)
    assert_as_the_harness(MODELS[0], window, [text, "A", " a <|endoftext|> b\n", long_text()[: 6 * window]])


def test_lm_eval_adds_special_tokens_as_the_harness_does(tmp_path):
    make_checkpoint(tmp_path, "llama", tokenizer=ADDS_BOS)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert_as_the_harness(
        str(tmp_path), 16, ["a", "<s>begins with it", "some words </s> and more than one window"]
    )


def assert_as_the_harness(model, window, texts):
    from lm_eval.api.instance import Instance
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(model, max_length=window, dtype="float32", device="cpu")
    expected = harness.loglikelihood_rolling(
        [Instance("loglikelihood_rolling", {}, (text,), 0) for text in texts]
    )
    table = Scorer(model, protocol="lm-eval", window=window).score(texts)
    np.testing.assert_allclose(-table["nll"].to_numpy(), expected, rtol=1e-5)
    assert table["words"].to_pylist() == list(map(ConfigurableTask.count_words, texts))


def test_signals_are_what_pytorch_gives():
    import torch
    from transformers import AutoModelForCausalLM

    (row,) = Scorer(MODELS[1], signals=True, per_token=True).score([long_text()[:1500]]).to_pylist()
    ids = torch.tensor([50256, *row["token_ids"]])
    with torch.inference_mode():
        log_p = (
            AutoModelForCausalLM.from_pretrained(MODELS[1])(ids[None, :-1]).logits[0].double().log_softmax(-1)
        )
    own, mean = log_p[range(len(log_p)), ids[1:]], (log_p.exp() * log_p).sum(-1)
    normal = (own - mean) / ((log_p.exp() * log_p**2).sum(-1) - mean**2).sqrt()
    lowest = [scores.sort().values[: len(own) // 5].mean().item() for scores in (own, normal)]
    assert [row["min_k"], row["min_k_pp"], row["entropy"]] == pytest.approx(
        [*lowest, -mean.mean().item()], rel=1e-4
    )
    assert "".join(row["token_strings"]) == long_text()[:1500]


def test_the_stored_values_are_what_transformers_gives():
    from reference.make_values import values

    stored = json.loads(Path(__file__).with_name("values.json").read_bytes())
    for name, fresh in values().items():
        for kind in ("started", "unstarted"):
            np.testing.assert_allclose(stored[name][kind], fresh[kind], atol=2e-5)
        np.testing.assert_allclose(
            *([row[-1] for row in entry["documents"]] for entry in (stored[name], fresh)), 1e-6
        )


VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [
        ("gemma3", "gemma3", {}),
        ("qwen3_5", "qwen3_5", {}),
        ("qwen3_5", "qwen3_5", {"tie_word_embeddings": True}),
        ("ministral3", "mistral3", {}),
        ("ministral3", "mistral3", {"tie_word_embeddings": False}),
        ("mistral", "mistral3", {}),
    ],
)
def test_a_text_model_as_it_is_saved_beside_its_vision_model(name, model_type, settings, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    from reference.oracle import log_probs

    text = json.loads((make_checkpoint(tmp_path, name) / "config.json").read_bytes())
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=dict(VISION), **settings)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(tmp_path)
    ours = token_log_probs(Scorer(tmp_path), reference_ids())
    np.testing.assert_allclose(ours, log_probs(model, reference_ids()), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3_5", {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "attention_bias": True}),
        ("qwen3_5", {"layer_types": ["full_attention", "linear_attention"], "linear_conv_kernel_dim": 2}),
        ("ministral3", {"sliding_window": None}),
        (
            "olmo3",
            {
                "rope_theta": 900.0,
                "rope_parameters": {"sliding_attention": {"rope_theta": 70.0}, "full_attention": {}},
            },
        ),
    ],
)
def test_a_window_of_thousands_of_tokens_matches_transformers(name, changes, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    from reference.oracle import log_probs

    make_checkpoint(tmp_path, name, config=changes | {"max_position_embeddings": 4096})
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float64)
    ids = [END, *np.random.default_rng(0).integers(0, VOCABULARY, 4096)]
    expected = log_probs(model, ids)
    np.testing.assert_allclose(token_log_probs(Scorer(tmp_path), ids), expected, atol=1e-4)
    for graph in ("fused", "stock"):
        errors = token_log_probs(Scorer(tmp_path, precision="int8", int8_graph=graph), ids) - expected
        assert np.abs(errors[-1000:]).mean() < 0.15


@pytest.mark.parametrize("name", CONFIGS)
def test_a_checkpoint_as_transformers_saves_it_is_understood(name, tmp_path):
    from transformers import AutoModelForCausalLM

    from reference.oracle import log_probs

    source = make_checkpoint(tmp_path / "source", name)
    model = AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    model.save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    (source / "tokenizer.json").rename(tmp_path / "saved" / "tokenizer.json")
    ours = token_log_probs(Scorer(tmp_path / "saved"), reference_ids())
    np.testing.assert_allclose(ours, log_probs(model, reference_ids()), atol=1e-4)


@pytest.mark.parametrize(("name", "text"), [(MODELS[2], "\x04\x06\x13"), (MODELS[3], "")])
def test_text_that_the_tokenizer_drops_whole_is_empty(name, text):
    rows = Scorer(name).score([text, "cafe\u0301"]).to_pylist()
    assert [(row["status"], row["bytes"]) for row in rows] == [("empty", 0), ("ok", 6)]


def test_int8_stays_close_to_transformers_on_a_trained_model(int8_graph):
    """Random weights have no outliers, so only a trained model tries the recipe."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from reference.oracle import log_probs

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODELS[1]),
        AutoTokenizer.from_pretrained(MODELS[1]),
    )
    scorer, ids = Scorer(MODELS[1], precision="int8"), tokenizer.encode(long_text())
    windows = [[tokenizer.bos_token_id, *ids[start : start + 1024]] for start in range(0, 4096, 1024)]
    ours = np.concatenate([token_log_probs(scorer, window) for window in windows])
    theirs = np.concatenate([log_probs(model, window) for window in windows])
    print(f"signed {ours.sum() / theirs.sum() - 1:+.3%}, per token {np.std(ours - theirs):.3f} nats")
    assert ours.sum() == pytest.approx(theirs.sum(), rel=2e-3)
    assert np.std(ours - theirs) < 0.1


def test_a_model_of_more_than_2_gb_is_exported_and_scored(tmp_path):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from reference.oracle import log_probs

    torch.manual_seed(0)
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8, "vocab_size": 8000}
    model = LlamaForCausalLM(LlamaConfig(**sizes, bos_token_id=END)).to(torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="400MB")
    (tmp_path / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    del model
    expected = log_probs(LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), reference_ids())
    scorer = Scorer(tmp_path)
    assert scorer.bundle.manifest.files["fp32.data"] > 2**31
    np.testing.assert_allclose(token_log_probs(scorer, reference_ids()), expected, atol=1e-4)
