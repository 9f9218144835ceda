"""Scores the same documents with fastppl and its peers, each tuned first, in alternating rounds."""

import json
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import click
from harness import ACCURATE, WORK, Entry, Worker, read_texts

PEERS = (
    "transformers:fp32,optimum:fp32,ctranslate2:fp32,openvino:fp32,"
    "openvino:bf16,optimum:int8,ctranslate2:int8,openvino:int8"
)
OURS = ("fp32", "int8")


@dataclass(frozen=True)
class Result:
    """One tool's figures over all the rounds."""

    name: str
    tokens_per_second: float
    cross_entropy: float
    drift: float
    peak_mb: float
    ratios: dict[str, list[float]]  # These are fastppl's speeds over this row's, by precision and round.
    setting: dict[str, Any]


def first_texts(texts: list[str], size: int) -> list[str]:
    """Returns the first texts, up to the one that reaches `size` characters."""
    chosen = []
    for text in texts:
        if size <= 0:
            break
        chosen.append(text)
        size -= len(text)
    return chosen


def best_setting(entry: Entry, texts: list[str], corpus: Path) -> dict[str, Any]:
    """Returns the tool's fastest setting, which is saved. Those near the best get a second try."""
    saved = WORK / "tuned" / f"{entry.folder.name}-{corpus.stem}-{entry.threads}.json"
    settings = import_module(f"tools.{entry.tool}").candidates(entry.threads)
    if len(settings) == 1:
        return settings[0]
    if not saved.exists():
        workers = [Worker(entry, setting) for setting in settings]
        for worker in workers:
            worker.score([texts[0][:100]])
        first = [worker.score(texts)["seconds"] for worker in workers]
        best = [
            min(seconds, worker.score(texts)["seconds"]) if seconds < 1.3 * min(first) else seconds
            for worker, seconds in zip(workers, first, strict=True)
        ]
        for worker in workers:
            worker.close()
        saved.parent.mkdir(exist_ok=True)
        saved.write_text(json.dumps(settings[best.index(min(best))]))
    return json.loads(saved.read_text())


def run_rounds(workers: list[Worker], texts: list[str], rounds: int) -> list[list[dict[str, float]]]:
    """Returns each worker's result in each round. Their order is reversed from round to round."""
    runs: dict[Worker, list[dict[str, float]]] = {worker: [] for worker in workers}
    for number in range(rounds):
        for worker in workers[:: -1 if number % 2 else 1]:
            runs[worker].append(worker.score(texts))
    return list(runs.values())


def spread(ratios: list[float]) -> str:
    """Formats the median and the range of some ratios."""
    return f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def report(results: list[Result]) -> None:
    """Prints the table of results, and names the fastest accurate peer."""
    print(f"{'':<18}{'tokens/s':>9}{'CE':>9}{'drift':>9}{'peak MB':>9}{'our fp32':>20}{'our int8':>20}")
    for row in results:
        print(
            f"{row.name:<18}{row.tokens_per_second:>9,.0f}{row.cross_entropy:>9.4f}{row.drift:>+9.2%}"
            f"{row.peak_mb:>9,.0f}{spread(row.ratios['fp32']):>20}{spread(row.ratios['int8']):>20}"
            f"  {row.setting}"
        )
    accurate = [row for row in results[len(OURS) :] if abs(row.drift) < ACCURATE]
    if accurate:
        rival = max(accurate, key=lambda row: row.tokens_per_second)
        print(f"Fastest peer within {ACCURATE:.1%}: {rival.name}; our int8 is {spread(rival.ratios['int8'])}")


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--peers", default=PEERS, show_default=True, help="The peers to run, as TOOL:VARIANT,...")
@click.option("--size", default=36_000, show_default=True, help="The number of characters to score.")
@click.option("--tuning-size", type=int, help="The characters to tune on. The default is a quarter of them.")
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
@click.option("--threads", type=int, help="The number of threads. The default is all the cores.")
@click.option("--save", type=Path, help="Also write the results to this JSON file, for chart.py.")
def main(
    model: str,
    corpus: Path,
    peers: str,
    size: int,
    tuning_size: int | None,
    rounds: int,
    threads: int | None,
    save: Path | None,
) -> None:
    from fastppl import Scorer
    from fastppl.bench.ceiling import product_ceiling

    ours = Scorer(model, device="cpu", threads=threads)
    rows = [("fastppl", precision) for precision in OURS] + [peer.split(":") for peer in peers.split(",")]
    entries = [Entry(*row, model, ours.windowing.window, ours.threads) for row in rows]
    texts = first_texts(read_texts(corpus), size)
    for entry in entries:
        entry.prepare()
    tuning_texts = first_texts(texts, tuning_size or size // 4)
    settings = [best_setting(entry, tuning_texts, corpus) for entry in entries]
    workers = [Worker(entry, setting) for entry, setting in zip(entries, settings, strict=True)]
    run_rounds(workers, first_texts(texts, size // 8), rounds=1)
    ceilings = [[product_ceiling(precision, ours.threads) for precision in OURS] for _ in range(2)]
    runs = run_rounds(workers, texts, rounds)
    ceilings += [[product_ceiling(precision, ours.threads) for precision in OURS] for _ in range(2)]
    for worker in workers:
        worker.close()

    tokens = runs[0][0]["tokens"]
    results = []
    for entry, setting, own in zip(entries, settings, runs, strict=True):
        if own[0]["tokens"] != tokens:
            raise SystemExit(f"{entry.name} scored {own[0]['tokens']} tokens, not {tokens}.")
        ratios = {
            precision: [
                theirs["seconds"] / mine["seconds"] for theirs, mine in zip(own, runs[index], strict=True)
            ]
            for index, precision in enumerate(OURS)
        }
        speed = tokens / median(run["seconds"] for run in own)
        nll = own[0]["nll"]
        drift = nll / runs[0][0]["nll"] - 1
        results.append(Result(entry.name, speed, nll / tokens, drift, own[-1]["peak"] / 1e6, ratios, setting))

    print(f"{model} on {corpus.name}: {len(texts)} documents, {tokens:,} tokens, {ours.threads} threads")
    print(f"int8 runs the {Scorer(model, precision='int8').int8_graph} graph.")
    report(results)
    for precision, rates, row in zip(OURS, zip(*ceilings, strict=True), results, strict=False):
        ceiling = median(rates) / ours.bundle.manifest.matmul_weights
        print(
            f"{precision} ceiling: {2 * median(rates) / 1e9:,.0f} G operations/s, "
            f"{ceiling:,.0f} tokens/s; fastppl reaches {row.tokens_per_second / ceiling:.0%}"
        )
    if save:
        save.write_text(
            json.dumps({"model": model, "corpus": corpus.name, "results": list(map(asdict, results))})
        )


if __name__ == "__main__":
    main()
