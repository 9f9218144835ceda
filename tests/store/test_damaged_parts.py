import random
import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastppl import report, score_corpus
from fastppl.analysis.run import Run
from fastppl.errors import OutputError
from fastppl.store.ledger import LABEL_CHECKSUM, TEXT_CHECKSUM, Ledger
from fastppl.store.part_file import encode_part
from fastppl.store.parts import Parts
from helpers import random_texts, write_jsonl


def scored(scorer, folder, **options):
    job = scorer, write_jsonl(folder / "in.jsonl", random_texts(40, 30)), folder / "run"
    summary = score_corpus(*job, **options)
    (part,) = (folder / "run").glob("*.parquet")
    return job, summary, part


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def test_a_bit_flipped_anywhere_names_the_part(scorer, tmp_path):
    job, _, part = scored(scorer, tmp_path)
    whole = part.read_bytes()
    # Damage to these words only hides the checksums, and harms no row.
    words = whole.rindex(b"crc32 body=")
    places = [place for place in range(len(whole)) if not words <= place < words + 35]
    choice = random.Random(0)
    for place in [*choice.sample(places, 300), *places[-8:]]:
        part.write_bytes(flipped(whole, place, choice.randrange(8)))
        with pytest.raises(OutputError, match=f"{part.name} is damaged. Move it"):
            Run(job[2])


def test_score_names_a_damaged_part_and_scores_its_rows_again_once_it_is_gone(scorer, tmp_path):
    job, before, part = scored(scorer, tmp_path)
    content = part.read_bytes()
    part.write_bytes(content[:1000] + bytes(200) + content[1200:])
    with pytest.raises(OutputError, match=f"{part.name} is damaged"):
        score_corpus(*job)
    part.unlink()
    assert score_corpus(*job).nll == pytest.approx(before.nll)


def test_a_run_with_lists_of_tokens_is_checked_in_the_columns_that_are_read(model, tmp_path):
    job, _, part = scored(model, tmp_path, per_token=True)
    group = pq.read_metadata(part).row_group(0)
    (nll,) = (group.column(at) for at in range(group.num_columns) if group.column(at).path_in_schema == "nll")
    part.write_bytes(flipped(part.read_bytes(), nll.dictionary_page_offset + 100, 0))
    with pytest.raises(OutputError, match=f"{part.name} is damaged"):
        report(job[2])


@pytest.mark.parametrize("change", [0, 1e-4])
def test_a_part_without_checksums_is_set_against_its_own_totals(change, scorer, tmp_path):
    job, summary, part = scored(scorer, tmp_path)
    table = pq.read_table(part)
    nll = pc.add(table["nll"], pa.array([change] + [0.0] * (len(table) - 1)))
    table = table.set_column(table.schema.get_field_index("nll"), "nll", nll)
    pq.write_table(
        table.replace_schema_metadata({"fastppl": pq.read_metadata(part).metadata[b"fastppl"]}), part
    )
    if change:
        with pytest.raises(OutputError, match=f"{part.name} is damaged"):
            Run(job[2])
    else:
        assert report(job[2]).totals.nll == pytest.approx(summary.nll)


@pytest.mark.parametrize("name", ["part-000007-0123456789ab.parquet", "{} (copy).parquet", "backup.parquet"])
def test_a_copy_of_a_part_is_named_and_never_counted(name, scorer, tmp_path):
    job, _, part = scored(scorer, tmp_path)
    copy = shutil.copy(part, part.with_name(name.format(part.stem)))
    for command in (lambda: Run(job[2]), lambda: score_corpus(*job)):
        with pytest.raises(OutputError, match=r"same rows of in\.jsonl") as refusal:
            command()
        assert copy.name in str(refusal.value)


def test_a_users_own_table_in_the_folder_is_not_counted(scorer, tmp_path):
    job, summary, part = scored(scorer, tmp_path)
    pq.write_table(pq.read_table(part).replace_schema_metadata(), job[2] / "mine.parquet")
    assert report(job[2]).totals.documents == summary.documents


def test_a_part_that_repeats_some_rows_is_named(scorer, tmp_path):
    job, _, _ = scored(scorer, tmp_path, limit=30)
    score_corpus(scorer, job[1], tmp_path / "other", limit=5)
    (other,) = (tmp_path / "other").glob("*.parquet")
    shutil.copy(other, job[2])
    with pytest.raises(OutputError, match=other.name):
        Run(job[2])


def test_parts_of_different_empty_rows_are_not_taken_for_copies(scorer, tmp_path):
    """The marks of the rows 0 and 3 add up to those of 1 and 2."""
    for number, rows in enumerate([[0, 3], [1, 2]]):
        table = scorer.score(["", ""]).append_column("file", [["x", "x"]]).append_column("row", [rows])
        ledger = Ledger.from_scores(
            table.append_column(TEXT_CHECKSUM, [rows]).append_column(LABEL_CHECKSUM, [rows])
        )
        (tmp_path / f"part-00000{number}-0.parquet").write_bytes(encode_part(table.schema, [table], ledger))
    assert Parts(tmp_path).saved("x")[0] == 0b1111
