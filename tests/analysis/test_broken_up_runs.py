"""Runs made in shards over CSV and Parquet, against what csv, pyarrow and numpy make of the same files."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from fastppl import Scorer, compare, report, score_corpus, select
from fastppl.errors import InputError
from helpers import random_texts, rows

NAMES = "0.csv", "1.csv.zst", "2.none.parquet", "3.zstd.parquet"
KINDS = "x", 'y, "z"', None
RECORDS = [
    {"id": f"n{number}", "kind": KINDS[number % 3], "text": f't"{text}\né,' if number % 25 else ""}
    for number, text in enumerate(random_texts(160, 30))
]
GROUP = {record["id"]: record["kind"] or "(none)" for record in RECORDS}


def save(folder, names=NAMES):
    folder.mkdir()
    for index, name in enumerate(names):
        records = RECORDS[40 * index : 40 * index + 40]
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(records), folder / name, 16, compression=name.split(".")[1])
        else:
            with xopen(folder / name, "wt", threads=0, newline="") as file:
                csv.writer(file).writerows([list(records[0]), *(record.values() for record in records)])
    return folder


def records_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with xopen(path, "rt", threads=0, newline="") as file:
        return list(csv.DictReader(file))


def by_group(run):
    """The rows that are ok, by their id."""
    found = {name: {} for name in sorted(set(GROUP.values()))}
    for row in rows(run).to_pylist():
        if row["status"] == "ok":
            found[GROUP[row["id"]]][row["id"]] = row
    return found


def entropy(scores, ids):
    return sum(scores[name]["nll"] for name in ids) / sum(scores[name]["tokens"] for name in ids)


@pytest.fixture(scope="module")
def narrow(model):
    return Scorer(model, window=8)


@pytest.mark.parametrize(
    ("options", "shards", "refusal"),
    [
        ({"max_bytes": 9, "context": "{kind}: "}, [2, 0, 1], None),
        ({"context": "{kind}: "}, [2, 0], "lacks a shard"),
        ({"sample": 0.6, "max_bytes": 9}, [1, 2], "a sample"),
        ({"limit": 100}, [0, 1, 2], "at --limit"),
    ],
)
def test_each_command_is_right_or_refuses(options, shards, refusal, scorer, narrow, tmp_path):
    inputs = save(tmp_path / "in")
    score_corpus(narrow, inputs, tmp_path / "whole", **options)
    for shard in shards:
        score_corpus(scorer, inputs, tmp_path / "sharded", shard=(shard, 3), **options)
    run = tmp_path / "sharded"
    expected, whole = by_group(tmp_path / "sharded"), by_group(tmp_path / "whole")

    reported = report(run, by="kind")
    compared = compare({"whole": tmp_path / "whole", "sharded": run}, by="kind").entries[1]
    assert list(reported.groups) == list(compared.groups) == list(expected)
    for name, scores in expected.items():
        assert reported.groups[name].cross_entropy == pytest.approx(entropy(scores, scores), rel=1e-12)
        difference = entropy(scores, scores) - entropy(whole[name], scores)
        assert compared.group_differences[name]["cross_entropy"].value == pytest.approx(difference, abs=1e-12)

    band = {"metric": "bits_per_byte", "percentiles": (20, 70), "by": "kind"}
    if refusal:
        with pytest.raises(InputError, match=refusal):
            select(run, tmp_path / "out", **band)
        return
    select(run, tmp_path / "out", **band)
    kept = set()
    for scores in expected.values():
        low, high = np.percentile([row["bits_per_byte"] for row in scores.values()], [20, 70])
        kept |= {name for name, row in scores.items() if low <= row["bits_per_byte"] <= high}
    for name in NAMES:
        assert records_in(tmp_path / "out" / name) == [
            record for record in records_in(inputs / name) if record["id"] in kept
        ]


def test_a_converted_file_that_is_partly_scored_is_named_and_not_called_different(scorer, tmp_path):
    def against(name, **options):
        score_corpus(scorer, tmp_path / "converted", tmp_path / name, **options)
        return compare({"base": tmp_path / "base", name: tmp_path / name})

    score_corpus(scorer, save(tmp_path / "in", NAMES[:2]), tmp_path / "base")
    save(tmp_path / "converted", NAMES[2:])
    found = against("limited", limit=50)
    assert (found.entries[1].totals.documents, found.entries[1].unpaired_files) == (38, [NAMES[3]])
    assert NAMES[3] in found.notes[-1]
    with pytest.raises(InputError, match="only if both runs scored all of it"):
        against("sampled", sample=0.5)
