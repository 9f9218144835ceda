"""S3, against moto's server."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.errors import InputError
from helpers import assert_same_rows, fastppl, random_texts, write_jsonl, written

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def s3():
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        system = S3FileSystem(skip_instance_cache=True)
        system.mkdir("bucket")
        yield system
    server.stop()


@pytest.fixture(scope="module")
def dump(s3, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("dump"), random_texts(300, 60)
    lines = write_jsonl(folder / "a.jsonl", texts).read_bytes()
    written(folder / "below" / "b c.json.gz", gzip.compress(lines))
    written(folder / "d.csv", "id;text\n1;one\n2;two\n")
    pq.write_table(table := pa.table({"text": texts}), folder / "e.parquet", row_group_size=100)
    with pa.ipc.new_file(folder / "f.arrow", table.schema) as writer:
        writer.write_table(table)
    written(folder / "_SUCCESS", "")
    s3.put(f"{folder}/", "bucket/dump", recursive=True)
    return folder


@pytest.mark.parametrize("pattern", ["", "*.parquet", "**/*.gz", "a.jsonl"])
def test_a_bucket_gives_the_rows_of_its_local_copy(pattern, dump, scorer, tmp_path):
    assert score_corpus(scorer, f"s3://bucket/dump/{pattern}", tmp_path / "remote").complete
    score_corpus(scorer, dump / pattern, tmp_path / "local")
    assert_same_rows(tmp_path / "remote", tmp_path / "local")


def test_a_run_begun_on_a_local_copy_goes_on_from_the_bucket(dump, model, tmp_path):
    options = "--precision", "int8", "--max-drift", 1, "--json", "-o", tmp_path / "run"
    fastppl("score", model, dump, "--limit", 750, *options)
    summary = json.loads(fastppl("score", model, "s3://bucket/dump", *options).stdout)
    assert (summary["documents"], summary["complete"]) == (1202, True)


def test_a_new_object_is_seen_by_the_same_process(s3, scorer, tmp_path):
    for count in (1, 2):
        s3.pipe(f"bucket/growing/{count}.txt", b"text")
        assert score_corpus(scorer, "s3://bucket/growing", tmp_path / "run").documents == count


@pytest.mark.parametrize("url", ["s3://bucket/none/*.jsonl", "s3://absent/a.jsonl"])
def test_what_is_not_there_is_named(url, s3, scorer):
    with pytest.raises(InputError, match="No file matches s3://"):
        score_corpus(scorer, url)
