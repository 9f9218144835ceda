"""What other libraries write as input, and read as output."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from helpers import random_texts, rows, write_jsonl

pytestmark = pytest.mark.services


def test_a_saved_data_set_gives_each_of_its_rows_once(scorer, tmp_path):
    import datasets

    texts = random_texts(50, 30)
    data = datasets.Dataset.from_dict({"text": texts, "meta": [{"n": at} for at in range(50)]})
    datasets.DatasetDict(train=data, test=data.select([3])).save_to_disk(
        tmp_path / "saved", num_shards={"train": 3, "test": 1}
    )
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "cached"})
    score_corpus(scorer, tmp_path / "saved", tmp_path / "run", keep_columns="meta.n")
    assert rows(tmp_path / "run")["meta.n"].to_pylist() == [3, *range(50)]
    assert rows(tmp_path / "run")["tokens"].to_pylist() == [len(texts[3]), *map(len, texts)]


def test_datasets_opens_a_run_by_a_glob_of_its_parts(scorer, tmp_path):
    import datasets

    score_corpus(scorer, write_jsonl(tmp_path / "in.jsonl", ["a", "bb"]), tmp_path / "run")
    scores = datasets.load_dataset("parquet", data_files=f"{tmp_path}/run/*.parquet", cache_dir=tmp_path)
    assert list(scores["train"]["tokens"]) == [1, 2]


def test_pandas_polars_and_duckdb_read_a_run_while_it_grows(model, tmp_path):
    import duckdb
    import pandas
    import polars

    source, run = write_jsonl(tmp_path / "in.jsonl", random_texts(4000, 300)), tmp_path / "run"
    readers = (
        lambda: pandas.read_parquet(run)["row"].tolist(),
        lambda: polars.read_parquet(f"{run}/*.parquet")["row"].to_list(),
        lambda: [row for (row,) in duckdb.sql(f"select row from '{run}/*.parquet'").fetchall()],
    )
    code = "from fastppl import cli; from fastppl.store import part_writer; "
    code += "part_writer.SAVE_SECONDS = 0.05; cli.main()"
    counts = []
    with subprocess.Popen([sys.executable, "-c", code, "score", model, source, "-o", run]) as process:
        while process.poll() is None:
            for read in readers if any(run.glob("*.parquet")) else ():
                counts.append(len(found := read()))
                assert len(set(found)) == len(found)
    assert counts == sorted(counts)
    assert len(set(counts)) > 3
    assert [len(read()) for read in readers] == [len(pq.read_table(run))] * 3 == [4000] * 3


def test_a_scorer_takes_each_librarys_column_with_its_nulls(scorer):
    import datasets
    import pandas
    import polars

    texts = ["one", None, "three"]
    data = datasets.Dataset.from_dict({"text": texts})
    columns = [pandas.Series(texts, dtype=kind) for kind in ("object", "string", "category")]
    for column in (*columns, polars.Series(texts), data["text"], data.data["text"]):
        assert scorer.score(column) == scorer.score(texts)
    for whole in (data, data.to_pandas(), data.to_polars()):
        with pytest.raises(TypeError, match="column of texts"):
            scorer.score(whole)


@pytest.mark.parametrize("processes", [None, 2])
def test_the_manuals_recipe_for_datasets_map_keeps_the_users_columns(processes, scorer):
    import datasets

    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")
    recipe = {"scorer": scorer}
    exec(re.search(r"def add_scores.*?\n\n", page, re.DOTALL)[0], recipe)
    texts = [*random_texts(49, 30), ""]
    own = {"text": texts, "tokens": [["a"]] * 50, "status": [200] * 50}
    data = datasets.Dataset.from_dict(own)
    mapped = data.map(recipe["add_scores"], batched=True, batch_size=20, num_proc=processes).to_dict()
    assert {name: mapped[name] for name in own} == own
    assert mapped["fastppl_nll"] == pytest.approx(scorer.score(texts)["nll"].to_pylist(), rel=1e-6)
