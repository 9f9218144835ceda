"""The manual works: the commands of its recipes run, and its links lead somewhere."""

import csv
import json
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from chats import exchanges, make_chat_model
from fastppl.cli import fastppl
from helpers import ADDS_BOS, make_checkpoint, random_texts, read, rows, write_jsonl, written

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

# A local file stands in for each data set on the Hub.
LOCAL_FILES = {
    "hf://datasets/Salesforce/wikitext/wikitext-2-raw-v1/test-00000-of-00001.parquet": "wikitext2.parquet",
    "hf://datasets/openai/gsm8k/main/test-00000-of-00001.parquet": "gsm8k.parquet",
}


def recipe_commands():
    """Returns what follows `fastppl` in each command of the recipes, with local files for the URLs."""
    page = (ROOT / "docs" / "recipes.md").read_text("utf-8").replace("\\\n", "")
    for url, file in LOCAL_FILES.items():
        page = page.replace(url, file)
    scripts = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    assert "://" not in scripts, "A recipe's URL has no local file, so its command would need the network."
    return re.findall(r"^fastppl (.*)", scripts, re.MULTILINE)


def records_in(folder):
    (file,) = Path(folder).glob("*.jsonl")
    return list(map(json.loads, file.read_text("utf-8").splitlines()))


def test_every_command_succeeds(tmp_path, monkeypatch):
    """Runs the commands in order, with tiny models under the real ones' names."""
    monkeypatch.chdir(tmp_path)
    make_checkpoint(Path("openai-community/gpt2"))
    make_checkpoint(Path("HuggingFaceTB/SmolLM2-135M"), "llama", tokenizer=ADDS_BOS)
    make_checkpoint(Path("my-gpt2"), config={"layer_norm_epsilon": 0.1})
    make_chat_model(Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
    texts = random_texts(200, 200)
    conversations = [exchanges(*(text[:9] for text in texts[index::50])) for index in range(50)]
    write_jsonl(Path("chat.jsonl"), [{"messages": turns} for turns in conversations])
    write_jsonl(Path("prose/news.jsonl"), texts[:20])
    written(Path("code/module.py"), "import this\n")
    write_jsonl(Path("dump/0.jsonl"), [{"text": text, "meta": {"tld": text[0]}} for text in texts])
    pq.write_table(pa.table({"question": ["Why?"], "answer": ["So."]}), "gsm8k.parquet")
    pq.write_table(pa.table({"text": texts[:5]}), "wikitext2.parquet")

    shown = {}
    for line in recipe_commands():
        result = CliRunner().invoke(fastppl, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)
        shown[line] = result.stdout
    assert len(shown) >= 28
    assert re.search(r"code .*\nprose ", shown["report gpt2 --by folder"])
    assert re.search(r"\d\.\d\d  'T'\n", list(shown.values())[-1])
    assert len(read("suspects")) == 2
    assert "complete" in shown["status run"]
    assert all(record["fastppl_tokens"] >= 100 for record in records_in("both"))
    for split in "ccnet", "ccnet-fixed":
        sizes = [len(records_in(f"{split}/{bucket}")) for bucket in ("head", "middle", "tail")]
        assert min(sizes) > 0
        assert sum(sizes) == 200
    gains = rows("run-domain")["cross_entropy"].to_numpy() - rows("run")["cross_entropy"].to_numpy()
    assert [record["text"] for record in records_in("in-domain")] == [
        texts[row] for row in sorted(gains.argsort()[:20])
    ]
    ifd = rows("chat-run")["ifd"].to_numpy()
    hard = [turns for turns, value in zip(conversations, ifd, strict=True) if 0.6 <= value <= 1]
    assert 0 < len(hard) < len(conversations)
    assert [record["messages"] for record in records_in("hard")] == hard
    with Path("answers.csv").open(encoding="utf-8-sig") as file:
        assert [row["tokens"] for row in csv.DictReader(file)] == ["3"]


def prose_of(page):
    """Returns a Markdown page without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose_of(page))
    assert [link for link in links if "://" not in link and not resolves(link, page)] == []
