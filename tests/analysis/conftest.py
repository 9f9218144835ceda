import pytest
from click.testing import CliRunner

from fastppl import Scorer, score_corpus
from fastppl.cli import fastppl
from helpers import byte_tokenizer, make_checkpoint, random_texts, write_jsonl


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    """Two folders, three languages, some equal texts, an empty row and a bad one."""
    folder, texts = tmp_path_factory.mktemp("corpus"), random_texts(300, 90) + ["the same"] * 20
    records = [
        {"id": number, "text": text, "meta": {"lang": ["en", "de", None][number % 3]}}
        for number, text in enumerate(texts)
    ]
    write_jsonl(folder / "web" / "a.jsonl", [*records[:200], "", {"text": 5}])
    write_jsonl(folder / "code" / "b.jsonl", records[200:])
    return folder


@pytest.fixture(scope="package")
def runs(corpus, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs[1]'")
    merging = {"model": {**byte_tokenizer()["model"], "merges": [["a", "b"]]}}
    merging["model"]["vocab"]["ab"], merging["added_tokens"] = 256, []
    scorers = {
        "base": Scorer(model),
        "narrow": Scorer(model, window=20, per_token=True),
        "other": Scorer(make_checkpoint(folder / "model", "llama", tokenizer=merging)),
    }
    for name, scorer in scorers.items():
        score_corpus(scorer, corpus, folder / name, limit=300 if name == "other" else None)
    return {name: str(folder / name) for name in scorers}


@pytest.fixture(scope="package")
def printed():
    """Runs a command in this process, and returns what it prints."""

    def run(*arguments):
        result = CliRunner().invoke(fastppl, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
