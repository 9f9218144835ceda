"""Times `fastppl select` against a plain copy of the same file, through the same compression.

The texts are the words of TEXTS, a JSONL file, in a random order. Their scores are random too, so no model
runs. The plain copy reads, decompresses, compresses, writes and syncs with the libraries and the levels that
`select` uses. Both are whole processes, and find their input in the system's cache. A speed of 0.5 means that
`select` takes twice as long as the copy.
"""

import contextlib
import gzip
import json
import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import click
from harness import measure, read_texts

WORDS_PER_RECORD = {"long": 600, "short": 18}
SUFFIXES = {"jsonl": ".jsonl", "gzip": ".jsonl.gz", "zstd": ".jsonl.zst", "parquet": ".parquet"}
JOBS = {
    "band": "--metric perplexity --percentiles 1:99",
    "buckets": "--metric perplexity --buckets head=:30,middle=30:60,tail=60:",
    "by": "--metric perplexity --percentiles 1:99 --by lang",
    "scores": "--with-scores",
    "touched": "--metric perplexity --percentiles 1:99",  # A new time stamp makes `select` check each text.
}
BATCH_WORDS = 6_000_000


def open_stream(path: Path, mode: str):
    """Opens a JSONL file with the library and the level that `select` takes for its compression."""
    from xopen import xopen

    if path.suffix == ".gz" and mode == "rb":
        return gzip.open(path)
    return xopen(path, mode, {".gz": 6, ".zst": 3}.get(path.suffix), threads=0)


def plain_copy(source: Path, copy: Path) -> None:
    """Copies all records without looking at them."""
    if source.suffix == ".parquet":
        import pyarrow.parquet as pq

        parquet = pq.ParquetFile(source)
        with pq.ParquetWriter(copy, parquet.schema_arrow) as writer:
            for group in range(parquet.num_row_groups):
                writer.write_table(parquet.read_row_group(group, use_threads=False))
    else:
        with open_stream(source, "rb") as file, open_stream(copy, "wb") as out:
            shutil.copyfileobj(file, out, 1 << 20)
    with copy.open("r+b") as file:
        os.fsync(file.fileno())


def record_batches(words: list[str], length: int, size: int) -> Iterator:
    """Yields records of about `length` words, until they would fill `size` bytes of JSONL."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    random = np.random.default_rng(0)
    vocabulary = pa.array(words)
    row = 0
    while size > 0:
        ends = np.cumsum(
            random.integers(length // 2, length * 3 // 2, min(BATCH_WORDS, size // 6) // length + 1)
        )
        chosen = vocabulary.take(random.integers(0, len(words), ends[-1]))
        texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, ends), chosen), " ")
        ids = pa.array(row + np.arange(len(ends))).cast(pa.string())
        languages = pa.array(random.integers(0, 20, len(ends))).cast(pa.string())
        batch = pa.record_batch({"id": ids, "lang": languages, "text": texts})
        yield batch
        row += len(batch)
        size -= batch.nbytes + 23 * len(batch)


def write_input(path: Path, batches: Iterator) -> None:
    """Writes the records as Parquet or as JSONL. The words hold nothing that JSON would escape."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    with contextlib.ExitStack() as stack:
        out = None if path.suffix == ".parquet" else stack.enter_context(open_stream(path, "wb"))
        for batch in batches:
            if path.suffix == ".parquet":
                out = out or stack.enter_context(pq.ParquetWriter(path, batch.schema))
                out.write_batch(batch)
            else:
                parts = '{"id": "', batch["id"], '", "lang": "', batch["lang"], '", "text": "', batch["text"]
                lines = pc.binary_join_element_wise(*parts, '"}\n', "")
                out.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def make_run(run: Path, path: Path, batches: Iterator) -> None:
    """Writes a complete run of random scores for the file at `path`, which holds these records."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from fastppl.corpus.checksums import label_checksums, text_checksums
    from fastppl.corpus.documents import document_schema
    from fastppl.corpus.inputs.discovery import find_inputs
    from fastppl.metrics import ratio_columns
    from fastppl.options import ReadingOptions
    from fastppl.store.folder import RunFolder
    from fastppl.store.ledger import CHECKSUM_COLUMNS, LABEL_CHECKSUM, TEXT_CHECKSUM, Ledger, ReadResult
    from fastppl.store.manifest import RunManifest, StoredInput

    (source,) = find_inputs([path], None, lambda _: False)
    kept = {"lang": pa.string()}
    random = np.random.default_rng(1)

    def scores(batch: pa.RecordBatch, start: int) -> pa.Table:
        count = len(batch)
        labels = {"file": pa.repeat(source.name, count), "row": start + np.arange(count)}
        labels |= {"id": batch["id"], "lang": batch["lang"]}
        errors = pa.nulls(count, pa.string())
        content = batch["text"], errors, pa.repeat(False, count)
        documents = pa.record_batch([*labels.values(), *content], schema=document_schema(kept))
        size = pc.binary_length(batch["text"]).cast(pa.int64())
        tokens = pc.divide(size, 4)
        nll = tokens.to_numpy() * random.normal(3.3, 0.4, count)
        columns = labels | {"status": pa.repeat("ok", count), "error": errors, "nll": nll}
        columns |= {"tokens": tokens, "bytes": size, "chars": size, "words": tokens}
        checksums = {TEXT_CHECKSUM: text_checksums(documents), LABEL_CHECKSUM: label_checksums(documents)}
        return pa.table(columns | ratio_columns(nll, tokens, size) | checksums)

    settings = dict.fromkeys(("model", "model_fingerprint", "tokenizer_fingerprint"), "random")
    settings |= asdict(replace(ReadingOptions(), keep_columns=["lang"])) | {"rules": 2}
    stored = StoredInput(source.format, source.size, source.fingerprint(), str(path), [0, 1], source.stamp)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(contextlib.closing(RunFolder(run)))
        folder.claim(0, 1, None)
        folder.write_manifest(RunManifest(settings, {source.name: stored}, kept, None))
        writer = None
        rows = 0
        for batch in batches:
            table = scores(batch, rows)
            if not writer:
                schema = table.drop_columns(CHECKSUM_COLUMNS).schema
                writer = stack.enter_context(contextlib.closing(folder.writer(schema, folder.parts())))
            for part in table.to_batches(20_000):
                writer.add(pa.table(part))
            rows += len(batch)
        ledger = Ledger()
        ledger.read_results[source.name].add(ReadResult(source.size, rows, rows, None))
        writer.add(ledger)


def best_time(command: list[str | Path], output: Path, repeats: int) -> tuple[float, float]:
    """Returns the fewest seconds that a command takes by the clock, and the fewest of CPU time."""
    times = []
    for _ in range(repeats):
        output.mkdir()
        os.sync()
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds = measure(*command)
        times.append((seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
        shutil.rmtree(output)
    clock, cpu = zip(*times, strict=True)
    return min(clock), min(cpu)


@click.command(help=__doc__)
@click.argument("texts", type=Path)
@click.option("--megabytes", default=1000, show_default=True, help="The size of the records as plain JSONL.")
@click.option("--records", default=",".join(WORDS_PER_RECORD), show_default=True, help="The lengths to try.")
@click.option("--formats", default=",".join(SUFFIXES), show_default=True, help="The formats to try.")
@click.option("--jobs", default="band,buckets", show_default=True, help=f"Some of {', '.join(JOBS)}.")
@click.option("--repeats", default=2, show_default=True, help="Take the best of so many times.")
def main(texts: Path, megabytes: int, records: str, formats: str, jobs: str, repeats: int) -> None:
    words = [word for text in read_texts(texts) for word in text.split()]
    words = [word for word in words if json.dumps(word, ensure_ascii=False) == f'"{word}"']
    for length in records.split(","):
        for format in formats.split(","):
            with tempfile.TemporaryDirectory() as name:
                source = Path(name, "records" + SUFFIXES[format])
                run = Path(name, "run")
                output = Path(name, "output")
                shape = words, WORDS_PER_RECORD[length], megabytes * 10**6
                write_input(source, record_batches(*shape))
                make_run(run, source, record_batches(*shape))
                command = [sys.executable, __file__, "--plain-copy", source, output / source.name]
                plain, cpu = best_time(command, output, repeats)
                print(f"{length} records, {format}: plain copy {plain:.2f} s (CPU {cpu:.2f} s)", flush=True)
                for job in filter(jobs.split(",").__contains__, JOBS):
                    if job == "touched":
                        source.touch()
                    command = [
                        sys.executable,
                        "-m",
                        "fastppl",
                        "select",
                        run,
                        "-o",
                        output,
                        *JOBS[job].split(),
                    ]
                    seconds, cpu = best_time(command, output, repeats)
                    print(
                        f"  {job:8} {seconds:.2f} s (CPU {cpu:.2f} s), speed {plain / seconds:.2f}",
                        flush=True,
                    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--plain-copy"]:
        plain_copy(*map(Path, sys.argv[2:]))
    else:
        main()
