"""Scores the same documents with fastppl and its peers, each tuned first, in alternating rounds."""

import json
import statistics
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from harness import WORK, Entry, Worker, read_texts

ROWS = "fastppl:fp32,transformers:fp32,optimum:fp32,ctranslate2:fp32"


def leading(texts: list[str], size: int) -> list[str]:
    """The first texts, up to the one that reaches `size` characters."""
    total = 0
    return [text for text in texts if (total := total + len(text)) - len(text) < size]


def tuned(entry: Entry, texts: list[str], corpus: Path) -> dict[str, Any]:
    """The fastest of the tool's settings, by the best of two alternating tries. It is remembered."""
    note = WORK / "tuned" / f"{entry.folder.name}-{corpus.stem}-{entry.threads}.json"
    settings = import_module(f"tools.{entry.tool}").candidates(entry.threads)
    if len(settings) == 1:
        return settings[0]
    if not note.exists():
        workers = [Worker(entry, setting) for setting in settings]
        for worker in workers:
            worker.score([texts[0][:100]])
        tries = [[worker.score(texts)["seconds"] for worker in workers] for _ in range(2)]
        for worker in workers:
            worker.close()
        seconds = list(map(min, *tries))
        note.parent.mkdir(exist_ok=True)
        note.write_text(json.dumps(settings[seconds.index(min(seconds))]))
    return json.loads(note.read_text())


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--rows", default=ROWS, show_default=True, help="TOOL:VARIANT,... The first is the reference.")
@click.option("--size", default=36_000, show_default=True, help="Characters from the corpus's start.")
@click.option("--rounds", default=5, show_default=True)
@click.option("--threads", type=int, help="[default: all]")
@click.option("--save", type=Path, help="Also write the results as JSON.")
def main(
    model: str, corpus: Path, rows: str, size: int, rounds: int, threads: int | None, save: Path | None
) -> None:
    from ceiling import matmul_rate

    from fastppl import Scorer

    ours = Scorer(model, threads=threads)
    entries = [Entry(*row.split(":"), model, ours.windowing.window, ours.threads) for row in rows.split(",")]
    texts = leading(read_texts(corpus), size)
    for entry in entries:
        entry.prepare()
    settings = [tuned(entry, leading(texts, size // 3), corpus) for entry in entries]

    workers = [Worker(entry, setting) for entry, setting in zip(entries, settings, strict=True)]
    for worker in workers:
        worker.score(leading(texts, size // 4))
    runs: list[list[dict[str, float]]] = [[] for _ in workers]
    ceilings = []
    for number in range(rounds):
        for index in range(len(workers))[:: -1 if number % 2 else 1]:
            if index == 0:
                ceilings.append(matmul_rate(ours.threads))
            runs[index].append(workers[index].score(texts))
    for worker in workers:
        worker.close()

    tokens = runs[0][0]["tokens"]
    results = []
    for entry, setting, own in zip(entries, settings, runs, strict=True):
        if own[0]["tokens"] != tokens:
            raise SystemExit(f"{entry.name} scored {own[0]['tokens']} tokens, not {tokens}.")
        ratios = [theirs["seconds"] / first["seconds"] for theirs, first in zip(own, runs[0], strict=True)]
        results.append(
            {
                "name": entry.name,
                "tokens_per_second": tokens / statistics.median(run["seconds"] for run in own),
                "cross_entropy": own[0]["nll"] / tokens,
                "peak_mb": own[-1]["peak"] / 1e6,
                "ratio": [statistics.median(ratios), min(ratios), max(ratios)],
                "setting": setting,
            }
        )
    print(f"{model} on {corpus.name}: {len(texts)} documents, {tokens:,} tokens, {ours.threads} threads")
    print(f"{'':<20}{'tokens/s':>9}{'CE':>10}{'peak MB':>9}  {entries[0].name} is faster by")
    for row in results:
        print(
            "{name:<20}{tokens_per_second:>9,.0f}{cross_entropy:>10.5f}{peak_mb:>9,.0f}  "
            "{ratio[0]:.2f}x ({ratio[1]:.2f} to {ratio[2]:.2f})  {setting}".format(**row)
        )
    rate = statistics.median(ceilings)
    ceiling = rate / (2 * ours.bundle.manifest.matmul_weights)
    share = results[0]["tokens_per_second"] / ceiling
    print(f"MatMul ceiling: {rate / 1e9:.0f} GFLOP/s, {ceiling:,.0f} tokens/s; fastppl reaches {share:.0%}")
    if save:
        save.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
