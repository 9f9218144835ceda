"""Text that a tokenizer cannot spell has no figure per byte, and the other documents are pooled."""

import json
import math

import pytest

from fastppl import Scorer, compare, report, score_corpus
from fastppl.cli.summary import describe
from helpers import END, fastppl, make_checkpoint, read, rows, write_jsonl
from reference.tokenizer_cases import METASPACE, pieces_tokenizer

PIECES = pieces_tokenizer(METASPACE, byte_fallback=False)
WORDS = {"<unk>": 0, "<s>": 1, "</s>": 2, "the": 3, "river": 4}
TOKENIZERS = {
    "pieces": PIECES,
    "dropping": PIECES | {"model": PIECES["model"] | {"unk_token": None}},
    "unigram": PIECES
    | {
        "model": {
            "type": "Unigram",
            "unk_id": 0,
            "vocab": [[piece, -1.0] for piece in PIECES["model"]["vocab"]],
        }
    },
    "words": PIECES
    | {
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "<unk>"},
    },
}
KNOWN = ["the " * count + "river" for count in range(10, 24)]
FOREIGN = ["the река поднялась", "the 川が増水した"]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_a_document_with_unknown_text_has_no_size(kind, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, "llama", tokenizer=TOKENIZERS[kind]))
    known, *foreign = scorer.score(["the river", *FOREIGN]).to_pylist()
    assert (known["bytes"], known["chars"], known["words"]) == (9, 9, 2)
    for row in foreign:
        assert (row["status"], row["perplexity"] > 1) == ("ok", True)
        assert [row[name] for name in ("bytes", "chars", "words", "bits_per_byte")] == [None] * 4
    assert scorer.score(["the", "川 the"], ["река ", "река"])["bytes"].is_null().to_pylist() == [False, True]


def test_an_unknown_token_that_spans_the_end_of_a_context_is_scored(tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, "llama", tokenizer=TOKENIZERS["words"]), per_token=True)
    scores = scorer.score(["é river", "é", " river"], ["the caf"] * 3)
    assert scores["token_ids"].to_pylist() == [[0, 4], [0], [4]]


def test_a_special_token_that_also_serves_as_unknown_is_no_sign_of_unknown_text(tmp_path):
    tokenizer = json.loads((make_checkpoint(tmp_path, "llama") / "tokenizer.json").read_bytes())
    tokenizer["model"]["unk_token"] = "<|endoftext|>"
    tokenizer["model"]["vocab"]["<|endoftext|>"] = END
    scorer = Scorer(make_checkpoint(tmp_path, "llama", tokenizer=tokenizer), protocol="lm-eval")
    assert scorer.score(["川<|endoftext|>"])["bytes"].to_pylist() == [16]


@pytest.fixture(scope="module")
def runs(model, tmp_path_factory):
    """`lossy` lacks the bytes of the last two documents, which are a group of their own."""
    folder = tmp_path_factory.mktemp("unknown")
    records = [{"text": text, "known": text in KNOWN} for text in KNOWN + FOREIGN]
    source = write_jsonl(folder / "in.jsonl", records)
    lossy = make_checkpoint(folder / "model", "llama", tokenizer=PIECES)
    score_corpus(model, source, folder / "whole")
    return folder, score_corpus(lossy, source, folder / "lossy")


def bits_per_known_byte(run):
    return sum(rows(run)["nll"].to_pylist()[: len(KNOWN)]) / len("".join(KNOWN)) / math.log(2)


def test_the_summary_and_the_report_count_those_documents_and_pool_the_others(runs):
    folder, summary = runs
    reported = report(folder / "lossy", by="known", html=folder / "report.html")
    for totals in (summary, reported.totals):
        assert (totals.documents, totals.to_dict()["without_bytes"]) == (16, 2)
        assert totals.bits_per_byte == pytest.approx(bits_per_known_byte(folder / "lossy"))
    assert reported.totals.interval["bits_per_byte"] == pytest.approx(summary.interval["bits_per_byte"])
    assert all(row["bits_per_byte"] for row in (*reported.highest, *reported.lowest))
    assert "leaves out 2 documents" in describe(summary, None, {})
    assert "leaves out 2 document" in (folder / "report.html").read_text()


def test_compare_pools_the_same_documents_in_each_run(runs):
    folder, _ = runs
    arguments = "compare", "whole", "lossy", "--by", "known", "--html", "compare.html"
    assert "leaves out 2 document" in fastppl(*arguments, cwd=folder).stdout
    comparison = compare({name: folder / name for name in ("whole", "lossy")})
    whole, lossy = (bits_per_known_byte(folder / name) for name in ("whole", "lossy"))
    assert [entry.totals.bits_per_byte for entry in comparison.entries] == pytest.approx([whole, lossy])
    value, (low, high) = comparison.entries[1].differences["bits_per_byte"]
    assert low < value < high
    assert value == pytest.approx(lossy - whole)


def test_select_by_bits_per_byte_takes_none_of_those_documents(runs):
    folder, _ = runs
    fastppl(
        "select", "lossy", "-o", "kept", "--metric", "bits_per_byte", "--percentiles", "0:100", cwd=folder
    )
    assert read(folder / "kept" / "in.jsonl") == KNOWN
