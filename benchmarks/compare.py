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
    name: str
    tokens_per_second: float
    cross_entropy: float
    drift: float
    peak_mb: float
    ratios: dict[str, list[float]]  # fastppl's speed over this row's, by precision and round
    setting: dict[str, Any]


def leading(texts: list[str], size: int) -> list[str]:
    """The first texts, up to the one that reaches `size` characters."""
    total = 0
    return [text for text in texts if (total := total + len(text)) - len(text) < size]


def tuned(entry: Entry, texts: list[str], corpus: Path) -> dict[str, Any]:
    """The fastest of the tool's settings; those near the best get a second try. It is remembered."""
    note = WORK / "tuned" / f"{entry.folder.name}-{corpus.stem}-{entry.threads}.json"
    settings = import_module(f"tools.{entry.tool}").candidates(entry.threads)
    if len(settings) == 1:
        return settings[0]
    if not note.exists():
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
        note.parent.mkdir(exist_ok=True)
        note.write_text(json.dumps(settings[best.index(min(best))]))
    return json.loads(note.read_text())


def race(workers: list[Worker], texts: list[str], rounds: int) -> list[list[dict[str, float]]]:
    """Each worker's result in each round. They take turns, forwards and then backwards."""
    runs: dict[Worker, list[dict[str, float]]] = {worker: [] for worker in workers}
    for number in range(rounds):
        for worker in workers[:: -1 if number % 2 else 1]:
            runs[worker].append(worker.score(texts))
    return list(runs.values())


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def report(results: list[Result]) -> None:
    print(f"{'':<18}{'tokens/s':>9}{'CE':>9}{'drift':>9}{'peak MB':>9}{'our fp32':>20}{'our int8':>20}")
    for row in results:
        print(
            f"{row.name:<18}{row.tokens_per_second:>9,.0f}{row.cross_entropy:>9.4f}{row.drift:>+9.2%}"
            f"{row.peak_mb:>9,.0f}{spread(row.ratios['fp32']):>20}{spread(row.ratios['int8']):>20}"
            f"  {row.setting}"
        )
    if accurate := [row for row in results[len(OURS) :] if abs(row.drift) < ACCURATE]:
        rival = max(accurate, key=lambda row: row.tokens_per_second)
        print(f"Fastest peer within {ACCURATE:.1%}: {rival.name}; our int8 is {spread(rival.ratios['int8'])}")


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--peers", default=PEERS, show_default=True, help="TOOL:VARIANT,...")
@click.option("--size", default=36_000, show_default=True, help="Characters from the corpus's start.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--threads", type=int, help="[default: all]")
@click.option("--save", type=Path, help="Also write the results as JSON, for chart.py.")
def main(
    model: str, corpus: Path, peers: str, size: int, rounds: int, threads: int | None, save: Path | None
) -> None:
    from fastppl import Scorer
    from fastppl.bench.ceiling import product_ceiling

    ours = Scorer(model, device="cpu", threads=threads)
    rows = [("fastppl", each) for each in OURS] + [each.split(":") for each in peers.split(",")]
    entries = [Entry(*row, model, ours.windowing.window, ours.threads) for row in rows]
    texts = leading(read_texts(corpus), size)
    for entry in entries:
        entry.prepare()
    settings = [tuned(entry, leading(texts, size // 4), corpus) for entry in entries]
    workers = [Worker(entry, setting) for entry, setting in zip(entries, settings, strict=True)]
    race(workers, leading(texts, size // 8), rounds=1)
    ceilings = [[product_ceiling(each, ours.threads) for each in OURS] for _ in range(2)]
    runs = race(workers, texts, rounds)
    ceilings += [[product_ceiling(each, ours.threads) for each in OURS] for _ in range(2)]
    for worker in workers:
        worker.close()

    tokens, results = runs[0][0]["tokens"], []
    for entry, setting, own in zip(entries, settings, runs, strict=True):
        if own[0]["tokens"] != tokens:
            raise SystemExit(f"{entry.name} scored {own[0]['tokens']} tokens, not {tokens}.")
        ratios = {
            precision: [
                theirs["seconds"] / mine["seconds"] for theirs, mine in zip(own, runs[index], strict=True)
            ]
            for index, precision in enumerate(OURS)
        }
        speed, nll = tokens / median(run["seconds"] for run in own), own[0]["nll"]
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
