"""Which tokens are scored after a context."""

import pytest

from fastppl import Scorer, compare, score_corpus
from fastppl.engine import long_texts
from fastppl.errors import UsageError
from helpers import END, make_checkpoint, token_log_probs, write_jsonl
from reference.tokenizer_cases import LEGACY, METASPACE, merging_tokenizer, pieces_tokenizer

STRIPPING = METASPACE | {"normalizer": {"type": "Strip", "strip_left": False, "strip_right": True}}
TOKENIZERS = {
    "bytes": merging_tokenizer(),
    "legacy": pieces_tokenizer(LEGACY),
    "metaspace": pieces_tokenizer(METASPACE),
    "stripping": pieces_tokenizer(STRIPPING),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        name: make_checkpoint(tmp_path_factory.mktemp(name), "llama", tokenizer=tokenizer)
        for name, tokenizer in TOKENIZERS.items()
    }


@pytest.mark.parametrize(
    ("kind", "context", "text", "strings", "size"),
    [
        *((kind, "a ", "the river", [" the", " river"], 10) for kind in ("legacy", "metaspace", "stripping")),
        *((kind, "a\n", "the", ["the"], 3) for kind in TOKENIZERS),
        ("legacy", "a", " the", [" the"], 4),
        ("legacy", "the riv", "er a", [" river", " a"], 8),
        ("legacy", "t", "he", [" the"], 3),
        ("legacy", "", "the", [" the"], 3),
        ("bytes", "a\n\n", "the", ["the"], 3),
        ("bytes", "a\n", "\n", ["\n\n"], 2),
        ("bytes", "a   ", "the", [" the"], 4),
        ("bytes", "\u3000", "「", ["", "", "「"], 3),
        ("bytes", "é", "é", ["é", "é"], 3),
    ],
)
def test_exactly_the_tokens_that_hold_a_character_of_the_text_are_scored(
    kind, context, text, strings, size, models
):
    scorer = Scorer(models[kind], per_token=True)
    (row,) = scorer.score([text], [context]).to_pylist()
    assert (row["token_strings"], row["bytes"]) == (strings, size)
    joined = token_log_probs(
        scorer, [scorer.settings["start_token"], *scorer.tokenizer.encode(context + text)]
    )
    assert row["nll"] == pytest.approx(-joined[-len(strings) :].sum(), rel=1e-5)


def test_runs_whose_first_tokens_hold_more_or_less_of_the_context_are_still_compared(model, models, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"q": "a", "text": "the"}])
    runs = {}
    for name, checkpoint in {"bytes": model, "pieces": models["legacy"]}.items():
        score_corpus(checkpoint, source, tmp_path / name, context="{q} ")
        runs[name] = tmp_path / name
    assert [entry.totals.bytes for entry in compare(runs).entries] == [3, 4]


def test_a_long_text_and_a_long_context_are_joined_as_short_ones_are(models, monkeypatch):
    scorer = Scorer(models["legacy"])
    job = ["the river " * 200 + "é", "the"], ["a ", "the river " * 200]
    whole = scorer.score(*job)
    monkeypatch.setattr(long_texts, "PART_BYTES", 700)
    assert scorer.score(*job) == whole


@pytest.mark.parametrize(
    ("context", "given", "scored"),
    [("ab\n\n", b"ab", b"\n\ncd"), ("", [END], b"cd"), ("0123456789", b"3456789", b"cd")],
)
def test_lm_eval_scores_the_contexts_last_whitespace_and_adds_no_start_token(
    context, given, scored, model, scorer
):
    (row,) = Scorer(model, protocol="lm-eval", window=8).score(["cd"], [context]).to_pylist()
    expected = token_log_probs(scorer, [*given, *scored])[-len(scored) :]
    assert (row["nll"], row["bytes"]) == (pytest.approx(-expected.sum(), rel=1e-5), len(scored))


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize(("count", "word"), [(0, "shorter"), (1, "shorter"), (3, "longer")])
def test_each_text_needs_one_context(count, word, kind, scorer):
    with pytest.raises(UsageError, match=f"`contexts` is {word} than `texts`"):
        scorer.score(kind(["a", "b"]), kind(["c"] * count))
