import os
import re
import shutil
from html.parser import HTMLParser

import pytest

from fastppl import compare, report, score_corpus
from fastppl.errors import OutputError, UsageError
from helpers import random_texts, rows, write_jsonl, written

HOSTILE = (
    '"></div></svg><script>document.title="taken"</script><img src="http://127.0.0.1:9/x" onerror="alert(1)">'
)


@pytest.fixture(scope="module")
def results(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    records = [
        {"id": HOSTILE, "text": text + HOSTILE, "kind": HOSTILE[number % 2 :]}
        for number, text in enumerate(random_texts(60, 50))
    ]
    source = write_jsonl(folder / "<b>.jsonl", records)
    score_corpus(model, source, folder / "plain")
    score_corpus(model, source, folder / "shaded", per_token=True, window=30)
    reported = report(folder / "shaded", by="kind", metric="perplexity", html=folder / "report.html")
    compared = compare(
        {"<i>": folder / "shaded", HOSTILE: folder / "plain"}, by="kind", html=folder / "compare.html"
    )
    return {folder / "report.html": reported, folder / "compare.html": compared}


def parsed(html):
    """The names of the tags and attributes, and the text."""
    names = set()
    texts = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: names.update([f"<{tag}>", *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(html)
    return names, "".join(texts)


def test_documents_stay_text_in_a_page_and_in_a_notebook(results):
    for path, result in results.items():
        for html in path.read_text(), result._repr_html_():
            names, text = parsed(html)
            assert not names & {"<script>", "<img>", "<b>", "<i>", "<link>", "src", "href", "onerror"}
            assert HOSTILE in text


def test_a_result_leaves_a_notebooks_styles_alone_and_has_a_short_repr(results):
    for result in results.values():
        names, _ = parsed(result._repr_html_())
        assert "<table>" in names
        assert not names & {"<style>", "<body>", "id"}
        assert len(repr(result)) < 300


def test_a_reports_page_is_in_one_metric(results):
    path, _ = results
    page = path.read_text()
    assert re.findall(r'<svg.*?aria-label="(.*?)"', page) == [
        "The distribution of perplexity",
        "The distribution of perplexity in each group",
        "perplexity, with 95% intervals where a group has enough documents",
    ]
    assert re.findall(r">(\d+)%: perplexity ", page) == [str(percent) for percent in range(10, 100, 10)]
    assert page.count('<div class="text"') == 9 + 10 + 10


def test_a_comparisons_page_tabulates_its_groups_and_names_the_shaded_run(results):
    _, (path, comparison) = results.items()
    _, text = parsed(path.read_text())
    _, _, section = text.partition(f"Cross-entropy by kind: {HOSTILE} against <i>")
    for differences in comparison.entries[1].group_differences.values():
        assert f"{differences['cross_entropy'].value:+.4f}" in section
    assert "The shading shows the baseline, <i>." in section


@pytest.mark.parametrize("texts", [[], [""], ["one"]])
def test_a_page_is_made_of_next_to_nothing_and_replaces_only_a_page(texts, scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    run = tmp_path / "run"
    score_corpus(scorer, source, run)
    assert "<table>" in report(run, by="file", html=tmp_path / "page.html")._repr_html_()
    if any(texts):
        source.unlink()
        compare(run, run, html=tmp_path / "page.html")
        assert "cannot be shown" in (tmp_path / "page.html").read_text()


def test_a_page_that_cannot_be_written_is_an_output_error(runs, tmp_path):
    mine = written(tmp_path / "mine.html", "<html>")
    for path, message in (
        (mine, "not a page"),
        (tmp_path, "not a page"),
        (mine / "a.html", "cannot be written"),
    ):
        with pytest.raises(OutputError, match=message):
            report(runs["base"], html=path)
    assert mine.read_text() == "<html>"


def test_nothing_is_written_that_keeps_a_run_folder_from_opening(runs, tmp_path):
    run = shutil.copytree(runs["base"], tmp_path / "run")
    for write in (
        lambda: report(run, html=run / "report.html"),
        lambda: compare(run, run, output=run / "below" / "joined.csv"),
        lambda: compare(run, run, output=run / "_joined.parquet"),
    ):
        with pytest.raises(UsageError, match="inside a run folder"):
            write()
    report(run, html=run / "_report.html")
    assert rows(run) == rows(runs["base"])


@pytest.mark.browser
def test_a_browser_draws_the_charts_and_fetches_and_runs_nothing(results):
    from playwright.sync_api import sync_playwright

    pages = list(results)
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"), args=quiet
        )
        for path, charts in zip(pages, (3, 4), strict=True):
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
