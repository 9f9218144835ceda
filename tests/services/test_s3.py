"""S3, against moto's server."""

import gzip
import hashlib
import json
from http.client import HTTPConnection

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.inputs.remote import file
from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import InputError
from faulty_server import FaultyServer, Reply, in_turn
from helpers import assert_same_rows, fastppl, random_texts, write_jsonl, written

pytestmark = pytest.mark.services


class Proxy(FaultyServer):
    """It stands before moto's server, to bring in faults."""

    def reply_to(self, request):
        origin = HTTPConnection(*self.origin)
        origin.request(request.method, f"{request.path}?{request.query}", request.body, dict(request.headers))
        reply = origin.getresponse()
        dropped = ["connection", "date", "server", *["content-length"] * (request.method != "HEAD")]
        headers = {name: value for name, value in reply.getheaders() if name.lower() not in dropped}
        return Reply(reply.status, reply.read(), headers)


@pytest.fixture(scope="module")
def proxy():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with Proxy() as proxy:
        proxy.origin = server.get_host_and_port()
        yield proxy
    server.stop()


@pytest.fixture(scope="module")
def s3(proxy):
    from s3fs import S3FileSystem

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")  # So faults reach fastppl, and botocore does not hide them.
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        system = S3FileSystem(skip_instance_cache=True)
        system.mkdir("bucket")
        yield system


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


def test_faults_in_listing_and_reading_cost_no_row(dump, proxy, scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "RUN_BLOCK", 4096)
    listings = in_turn(503, None, 500, None, 503, when=lambda request: "list-type" in request.query)
    faults = ["page", 503, "short", "no ranges", "dropped", "headers only", "cut", 403]
    ranges = in_turn(*faults, when=lambda request: request.range and request.range[0] > 0)
    monkeypatch.setattr(proxy, "fault", lambda request: listings(request) or ranges(request))
    patterns = "*.jsonl", "*/*.gz", "*.parquet"
    remote = [f"s3://bucket/dump/{pattern}" for pattern in patterns]
    assert score_corpus(scorer, remote, tmp_path / "remote").complete
    score_corpus(scorer, [dump / pattern for pattern in patterns], tmp_path / "local")
    assert_same_rows(tmp_path / "remote", tmp_path / "local")
    assert proxy.faults.total() == 3 + len(faults)


def test_a_folder_whose_listing_fails_once_is_not_left_out_of_a_glob(s3, proxy, scorer, monkeypatch):
    s3.pipe({f"bucket/nested/{name}/x.txt": b"text" for name in "abc"})
    monkeypatch.setattr(proxy, "fault", in_turn(502, when=lambda request: "nested%2Fb%2F" in request.query))
    assert score_corpus(scorer, "s3://bucket/nested/*/*.txt").documents == 3
    assert proxy.faults[502] == 1


def test_an_object_that_is_replaced_at_the_same_size_is_not_spliced(s3, monkeypatch):
    monkeypatch.setattr(file, "RUN_BLOCK", 4096)
    s3.pipe("bucket/replaced.txt", b"a" * 20_000)
    (source,) = find_inputs(["s3://bucket/replaced.txt"], None, lambda _: False)
    assert source.stamp == hashlib.md5(b"a" * 20_000).hexdigest()
    with source.open(whole=True) as opened:
        opened.read(4096)
        s3.pipe("bucket/replaced.txt", b"b" * 20_000)
        with pytest.raises(UnreadableError, match="replaced"):
            opened.read(8192)


def test_a_refusal_gives_its_status(s3, proxy, scorer, monkeypatch):
    monkeypatch.setattr(proxy, "fault", lambda request: 403)
    with pytest.raises(InputError, match="could not be listed: the server answered 403"):
        score_corpus(scorer, "s3://bucket/dump/*.jsonl")
