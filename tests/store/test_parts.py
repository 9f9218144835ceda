import io
import queue

import pyarrow as pa
import pyarrow.parquet as pq

from fastppl.store import part_writer
from fastppl.store.ledger import LABEL_CHECKSUM, TEXT_CHECKSUM


def test_saves_extend_a_part_and_a_reader_with_its_old_footer_still_reads_it(scorer, monkeypatch):
    monkeypatch.setattr(part_writer, "SAVE_SECONDS", 0.001)
    monkeypatch.setattr(part_writer, "PART_SAVES", 4)
    one, saves, versions = scorer.score(["a"]).append_column("file", [["x"]]), queue.Queue(), []
    tables = [one.append_column("row", [[row]]) for row in range(10)]
    writer = part_writer.PartWriter(tables[0].schema, 0, lambda *save: saves.put(save))
    for table in tables:
        writer.add(table.append_column(TEXT_CHECKSUM, [[1]]).append_column(LABEL_CHECKSUM, [[1]]))
        versions.append(saves.get(timeout=60))
    writer.close()

    final = [pq.read_table(io.BytesIO(content)) for content in dict(versions).values()]
    assert (len(final), pa.concat_tables(final)) == (3, pa.concat_tables(tables))
    stale = pq.ParquetFile(io.BytesIO(versions[3][1]), metadata=pq.read_metadata(io.BytesIO(versions[1][1])))
    assert stale.read() == pa.concat_tables(tables[:2])
