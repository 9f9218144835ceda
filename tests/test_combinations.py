"""Options in seeded combinations: a run that is broken up in any way holds what `Scorer.score` gives."""

import csv
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import Scorer, compare, report, score_corpus, select
from fastppl.run.row_selection import random_sample
from helpers import random_texts, read, rows, write_jsonl


def save(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=25)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([list(records[0]), *(record.values() for record in records)])
    else:
        write_jsonl(path, records)


def interrupt(progress):
    if progress.share > 0.5:
        raise KeyboardInterrupt


@pytest.mark.parametrize("seed", range(24))
def test_any_combination_gives_the_rows_of_a_plain_scorer(seed, model, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 1})
    choice = random.Random(seed).choice
    protocol, precision = choice([("document", "fp32"), ("document", "int8"), ("lm-eval", "fp32")])
    scoring = {"protocol": protocol, "precision": precision, "window": choice([16, 160])}
    scorer = Scorer(model, **scoring, per_token=choice([False, True]), signals=choice([False, True]))
    sample, limit, context = choice([None, None, 0.6]), choice([None, None, 130]), choice([None, "{kind}: "])
    (folder := tmp_path / "in").mkdir()
    taken = []
    for number in range(2):
        records = [{"kind": choice("xyz"), "text": "t" + text} for text in random_texts(120, 60, number)]
        save(path := folder / f"{number}.{choice(['jsonl', 'csv', 'parquet'])}", records)
        taken += [records[row] for row in random_sample(path.name, np.arange(120), sample)]
    texts, kinds = zip(*((record["text"], record["kind"]) for record in taken[:limit]), strict=True)

    job, options = (scorer, folder, tmp_path / "run"), {"sample": sample, "limit": limit, "context": context}
    with suppress(KeyboardInterrupt):
        score_corpus(*job, **options, max_drift=1, shard=choice([None, "1/3"]), on_progress=interrupt)
    for shard in choice([[None], ["0/2", "1/2"]]):
        summary = score_corpus(*job, **options, max_drift=1, shard=shard)
    found, expected = rows(job[2]), scorer.score(texts, context and [f"{kind}: " for kind in kinds])
    for name in expected.column_names:
        if pa.types.is_floating(expected[name].type):
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5)
        elif name != "token_logprobs":
            assert found[name].to_pylist() == expected[name].to_pylist()

    run = job[2]
    assert report(run, by="kind").groups["x"].documents == kinds.count("x")
    assert compare({"a": run, "b": run}).entries[1].totals.nll == pytest.approx(summary.nll)
    if not sample and not limit:
        select(run, tmp_path / "out", metric="tokens", range="30:")
        assert read(tmp_path / "out") == [
            x for x, n in zip(texts, found["tokens"].to_pylist(), strict=True) if n >= 30
        ]
