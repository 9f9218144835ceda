"""Runs and bundles of fastppl 0.1.0, whose rules for the tokenizer, the start token and a context differed.

`first-rules.zip` has four tiny models, eight texts, runs that stopped after four of them, and the cache with
the bundles of `chat`. That model is like SmolLM2-Instruct: it names a turn's marker as its BOS, and its
tokenizer.json splits digits. `nll.json` has what transformers gives, and for `chat-int8` what 0.1.0 gave.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from fastppl import Scorer, compare, report, score_corpus
from fastppl.errors import InputError, OutputError
from fastppl.exporter import ModelError
from fastppl.options import ReadingOptions
from helpers import END, fastppl, read, rows, write_jsonl

IM_START = 257


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("first-rules.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", "stock")  # Each test's cache would need the kernels compiled.


def expected(name, tolerance=1e-5):
    return pytest.approx(json.loads(Path("nll.json").read_bytes())[name], rel=tolerance)


def scored(model, run, **options):
    summary = score_corpus(model, "texts.jsonl", f"runs/{run}", **options)
    assert summary.complete
    return summary.settings, rows(f"runs/{run}")["nll"].to_pylist()


def cached(precision):
    return next(Path("cache/bundles").glob(f"*-{precision}-cpu-v2"))


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def compared(*names):
    return compare({name: f"runs/{name}" for name in names})


def test_a_run_that_no_fix_affects_resumes_and_compares_with_a_new_one():
    _, resumed = scored("plain", "plain")
    _, new = scored("plain", "new")
    assert resumed == expected("plain")
    assert new == expected("plain")
    assert resumed[4:] == new[4:]  # The first four are stored, from a CPU whose last bits may differ.
    comparison = compared("plain", "new")
    assert comparison.same_tokenizer
    assert comparison.entries[1].differing_settings == {"rules": [1, 2]}
    assert "plain was begun by an earlier fastppl" in comparison.notes[0]


@pytest.mark.parametrize("given", [str, Scorer, lambda _: cached("fp32")])
def test_a_run_goes_on_with_its_start_token_and_tokenizer_in_every_sitting(given):
    score_corpus(given("chat"), "texts.jsonl", "runs/chat", limit=6)
    settings, nll = scored(given("chat"), "chat")
    assert (settings["start_token"], settings["rules"], nll) == (IM_START, 1, expected("chat"))


def test_a_run_of_the_harness_protocol_goes_on():
    assert scored("chat", "chat-harness", protocol="lm-eval")[0]["start_token"] == IM_START


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 2e-3)])
def test_a_new_run_gets_nothing_of_the_former_rules_from_the_cache(precision, tolerance):
    scored("chat", {"fp32": "chat", "int8": "chat-int8"}[precision], precision=precision)
    settings, nll = scored("chat", "new", precision=precision)
    assert (settings["start_token"], nll) == (END, expected("chat, begun today", tolerance))


def test_an_int8_run_goes_on_with_its_very_weights():
    before = set(Path("cache/bundles").iterdir())
    settings, nll = scored("chat", "chat-int8", precision="int8")
    assert (settings["start_token"], nll) == (IM_START, expected("chat-int8"))
    assert set(Path("cache/bundles").iterdir()) == before


@pytest.mark.parametrize("fault", ["gone", "int8.data", "fp32.data", "a later bit"])
def test_an_int8_run_whose_cached_bundle_is_lost_gets_one_with_its_start_token(fault):
    former = cached("int8").resolve()
    if fault == "gone":
        shutil.rmtree(former)
    elif fault == "a later bit":
        assert Scorer("chat", precision="int8", int8_graph="stock", rules=1).bundle.folder == former
        content = bytearray((former / "int8.data").read_bytes())
        content[100] ^= 1
        (former / "int8.data").write_bytes(content)
    else:
        zero_half(former / fault)
    settings, nll = scored("chat", "chat-int8", precision="int8")
    assert (settings["start_token"], nll) == (IM_START, expected("chat", 2e-3))
    assert Scorer("chat", precision="int8", int8_graph="stock", rules=1).bundle.folder != former


def test_a_cached_fp32_bundle_without_checksums_is_not_used():
    zero_half(cached("fp32") / "fp32.data")
    assert scored("chat", "chat")[1] == expected("chat")


@pytest.mark.parametrize(
    ("model", "run", "options", "words"),
    [
        ("plain", "context", {"context": "{q} "}, "rule for --context"),
        ("added", "added", {}, "other token ids"),
        ("added", "added-int8", {"precision": "int8"}, "other token ids"),
    ],
)
def test_a_run_with_wrong_rows_opens_and_is_not_resumed(model, run, options, words):
    with pytest.raises((OutputError, ModelError), match=f"{words}.*[Nn]ame a new folder"):
        scored(model, run, **options)
    assert report(f"runs/{run}").totals.documents == 4


def test_runs_under_two_rules_for_a_context_are_not_compared():
    scored("plain", "new", context="{q} ")
    with pytest.raises(InputError, match="runs/context was scored under an earlier rule for --context"):
        compared("new", "context")


def test_a_run_that_counted_the_bytes_of_unknown_tokens_opens_and_is_not_resumed():
    with pytest.raises(OutputError, match="counted the bytes of text that the tokenizer does not know"):
        scored("unk", "unk")
    assert report("runs/unk").totals.documents == 4
    assert scored("unk", "new")[1] == expected("unk")
    assert rows("runs/new")["bytes"].null_count == 4


def test_a_run_that_had_met_no_unknown_token_goes_on_and_counts_the_bytes_of_none():
    texts = read("texts.jsonl")
    sizes = Scorer("unk").score(texts)["bytes"].to_pylist()
    known_first = sorted(texts, key=lambda text: sizes[texts.index(text)] is None)
    job = "unk", write_jsonl(Path("sorted.jsonl"), known_first), "runs/sound"
    score_corpus(*job, rules=1, limit=4)
    for _ in range(2):
        summary = score_corpus(*job)
        assert (summary.complete, summary.without_bytes, summary.settings["rules"]) == (True, 4, 1)


def test_a_users_bundle_gets_the_right_start_token_or_says_why_not(caplog):
    assert Scorer(cached("fp32")).settings["start_token"] == END
    assert "Export the model again" in caplog.text
    with pytest.raises(ModelError, match=r"marks a chat turn.*Export its model again"):
        Scorer(cached("int8"))
    nll = Scorer(cached("int8"), start_token=IM_START).score(read("texts.jsonl"))["nll"]
    assert nll.to_pylist() == expected("chat-int8")


def without_reading_options(run):
    path = Path("runs", run, "_run.json")
    content = json.loads(path.read_bytes())
    for settings in filter(None, (content["settings"], content["settings"]["joined"])):
        for option in asdict(ReadingOptions()):
            settings.pop(option, None)
    path.write_text(json.dumps(content))


def test_a_run_that_lacks_reading_options_serves_every_command():
    scored("plain", "new")
    without_reading_options("plain")
    assert report("runs/plain").totals.documents == 4
    assert compared("new", "plain").entries[1].differing_settings.keys() == {"rules", "limit"}
    assert scored("plain", "plain")[1] == expected("plain")
    without_reading_options("plain")
    assert (
        fastppl("select", "runs/plain", "-o", "kept", "--metric", "tokens", "--range", "1:").returncode == 0
    )
    assert read("kept/texts.jsonl") == read("texts.jsonl")
    without_reading_options("joined")
    scored("plain", "joined", protocol="hf")
