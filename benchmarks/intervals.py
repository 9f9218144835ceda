"""Counts how often the 95% interval covers the true figure, in samples from a real RUN.

The samples are of its documents. With --windows, RUN is a --per-token run of WikiText's wiki.test.raw, and
the samples are whole texts, joined from its articles in a random order.
"""

import re

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastppl import Totals

METRICS = "cross_entropy", "bits_per_byte"
ARTICLE_HEADING = re.compile(r"\n \n = [^=\n]+ = \n \n")


def cover_documents(run: str, draws: int) -> None:
    """Prints the coverage for some numbers of documents."""
    table = pq.read_table(run, columns=["file", "row", "status", "nll", "tokens", "bytes", "chars", "words"])
    table = table.sort_by([("file", "ascending"), ("row", "ascending")])  # A run's own order varies.
    truth = Totals.from_table(table)
    random = np.random.default_rng(0)
    for count in (100, 300, 1000, 3000):
        samples = [
            Totals.from_table(table.take(random.integers(0, len(table), count))).interval
            for _ in range(draws)
        ]
        line = f"{count:>5} documents:"
        for name in METRICS:
            given = np.array([sample[name] for sample in samples if sample[name]])
            covered = (given[:, 0] <= getattr(truth, name)) & (getattr(truth, name) <= given[:, 1])
            line += f"  {name} {covered.mean():.1%} of the {len(given):,} given"
        print(line, flush=True)


def cover_windows(run: str, draws: int) -> None:
    """Prints the coverage for some lengths of text, and what it would be with each window as a document."""
    (row,) = pq.read_table(run, columns=["token_strings", "token_logprobs"]).to_pylist()
    nll = -np.array(row["token_logprobs"])
    ends = np.cumsum([len(token) for token in row["token_strings"]])
    headings = [match.start() for match in ARTICLE_HEADING.finditer("".join(row["token_strings"]))]
    articles = np.split(nll, np.searchsorted(ends, headings))
    truth = nll.mean()
    random = np.random.default_rng(0)
    for length in (2**14, 2**15, 2**16, 2**17, 2**18):
        intervals = {(window, pooled): [] for window in (32, 512) for pooled in (True, False)}
        for _ in range(draws):
            text = np.concatenate([articles[index] for index in random.integers(0, len(articles), 120)])
            start = random.integers(0, len(text) - length)
            for (window, pooled), found in intervals.items():
                sums = text[start : start + length].reshape(-1, window).sum(1)
                found.append(Totals.from_table(as_rows(sums, window, pooled)).interval["cross_entropy"])
        line = f"{length:>7,} tokens:"
        for (window, pooled), found in intervals.items():
            covered = np.mean([low <= truth <= high for low, high in found])
            line += f"  {'blocks of windows' if pooled else 'single windows'} of {window} {covered:.1%}"
        print(line, flush=True)


def as_rows(nll: np.ndarray, window: int, pooled: bool) -> pa.Table:
    """Returns windows of one length as the one row of a whole text, or else as a row for each window."""
    tokens = np.full(len(nll), window)
    lists = {}
    if pooled:
        lists = {"window_tokens": [tokens], "window_nll": [nll]}
        tokens = tokens.sum(keepdims=True)
        nll = nll.sum(keepdims=True)
    sizes = dict.fromkeys(("tokens", "bytes", "chars", "words"), tokens)
    return pa.table({"status": pa.repeat("ok", len(nll)), "nll": nll} | sizes | lists)


@click.command(help=__doc__)
@click.argument("run")
@click.option("--draws", default=4000, show_default=True, help="The number of samples of each size.")
@click.option("--windows", is_flag=True, help="Test the interval over the windows of a whole text.")
def main(run: str, draws: int, windows: bool) -> None:
    if windows:
        cover_windows(run, draws)
    else:
        cover_documents(run, draws)


if __name__ == "__main__":
    main()
