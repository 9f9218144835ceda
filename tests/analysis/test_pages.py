import os
import shutil
from html.parser import HTMLParser

import pytest

from fastppl import compare, report, score_corpus, select
from fastppl.analysis.pages import check_page_path, write_comparison_page, write_report_page
from fastppl.analysis.run import Run
from fastppl.analysis.selection.select import Band
from fastppl.errors import OutputError, UsageError
from helpers import fastppl, random_texts, rows, write_jsonl, written

HOSTILE = (
    '"></div></svg><script>document.title="taken"</script><img src="http://127.0.0.1:9/x" onerror="alert(1)">'
)


@pytest.fixture(scope="module")
def pages(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    records = [
        {"id": HOSTILE, "text": text + HOSTILE, "kind": HOSTILE[number % 2 :]}
        for number, text in enumerate(random_texts(60, 50))
    ]
    source = write_jsonl(folder / "<b>.jsonl", records)
    score_corpus(model, source, folder / "plain")
    score_corpus(model, source, folder / "shaded", per_token=True, window=30)
    assert not fastppl(
        "report", folder / "shaded", "--by", "kind", "--html", folder / "report.html"
    ).returncode
    write_comparison_page(
        compare({HOSTILE: Run(folder / "plain"), "<i>": Run(folder / "shaded")}, "kind", charts=True),
        folder / "compare.html",
    )
    return folder / "report.html", folder / "compare.html"


def test_documents_stay_text(pages):
    for page in pages:
        tags, texts, parser = set(), [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.update([tag, *dict(attributes)])
        parser.handle_data = texts.append
        parser.feed(page.read_text())
        assert not tags & {"script", "img", "b", "i", "link", "src", "href", "onerror"}
        assert HOSTILE in "".join(texts)


@pytest.mark.parametrize("texts", [[], [""], ["one"]])
def test_a_page_is_made_of_next_to_nothing_and_replaces_only_a_page(texts, scorer, tmp_path):
    score_corpus(scorer, source := write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "run")
    write_report_page(report(run := Run(tmp_path / "run"), "file", charts=True), tmp_path / "page.html")
    check_page_path(tmp_path / "page.html")
    if any(texts):
        source.unlink()
        write_comparison_page(compare({"a": run, "b": run}, charts=True), tmp_path / "page.html")
        assert "cannot be shown" in (tmp_path / "page.html").read_text()
    with pytest.raises(OutputError, match="not a page"):
        check_page_path(written(tmp_path / "mine.html", "<html>"))


def test_nothing_is_written_that_keeps_a_run_folder_from_opening(runs, tmp_path):
    run = Run(folder := shutil.copytree(runs["base"], tmp_path / "run"))
    band = Band(20, 70, in_percentiles=True)
    for write in (
        lambda: check_page_path(folder / "report.html"),
        lambda: select(run, folder / "kept", "tokens", band),
        lambda: compare({"a": run, "b": run}, output=folder / "below" / "joined.csv"),
        lambda: compare({"a": run, "b": run}, output=folder / "_joined.parquet"),
    ):
        with pytest.raises(UsageError, match="inside a run folder"):
            write()
    select(run, folder / "_kept", "tokens", band)
    assert rows(folder) == rows(runs["base"])


@pytest.mark.browser
def test_a_browser_draws_the_charts_and_fetches_and_runs_nothing(pages):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"), args=quiet
        )
        for path, charts in zip(pages, (2, 4), strict=True):
            page, events = browser.new_page(), []
            for kind in ("request", "dialog", "pageerror", "console"):
                page.on(kind, lambda event, events=events: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            assert (events, page.title() == "taken") == ([path.as_uri()], False)
            assert page.locator(".text").first.inner_text().endswith(HOSTILE)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            filled = "all => all.map(x => x.getBBox().width / x.viewBox.baseVal.width)"
            assert [0.7 < width <= 1 for width in page.locator("svg").evaluate_all(filled)] == [True] * charts
            assert "perplexity" in page.locator(".distribution").text_content()
        page.goto(pages[0].as_uri())
        shades = "all => all.map(x => getComputedStyle(x).backgroundColor)"
        assert len(set(page.locator(".text span").evaluate_all(shades))) > 2
        browser.close()
