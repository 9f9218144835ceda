"""Remote reading, against loopback servers that fail."""

import base64
import gzip
import io
import json
import logging
import socket
import threading
import traceback
import zipfile
import zlib
from itertools import repeat
from types import SimpleNamespace

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from fastppl import score_corpus
from fastppl.corpus.inputs import archives
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.inputs.input import map_inputs
from fastppl.corpus.inputs.remote import clients, file, http, retries
from fastppl.corpus.inputs.urls import without_secrets
from fastppl.corpus.io.cancellation import Cancelled, CancellingExecutor
from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import Failure, InputError
from faulty_server import FAULTS, PAGE, FaultyServer, Reply, in_turn
from helpers import assert_same_rows, random_texts, read, written

TEXTS = random_texts(300, 200)
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()
BLOCK = 4096
SIGNATURE = "X-Credential=a%2Fb%3a%7E&Signature=s3cret%2B%3D"


def as_table(write):
    write(pa.table({"text": TEXTS}), sink := io.BytesIO())
    return sink.getvalue()


def write_arrow(new_writer):
    def write(table, sink):
        with new_writer(sink, table.schema) as writer:
            writer.write_table(table, 50)

    return write


def zipped(name, content):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return sink.getvalue()


WET = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: {}\r\n\r\n{}\r\n\r\n"
FILES = {
    "a.jsonl": LINES,
    "a.jsonl.gz": gzip.compress(LINES),
    "a.zip": zipped("a.jsonl", LINES),
    "a.json": json.dumps([{"text": text} for text in TEXTS]).encode(),
    "a.csv": "".join(f'"{text}"\n' for text in ["text", *TEXTS]).encode(),
    "a.wet": "".join(WET.format(len(text), text) for text in TEXTS).encode(),
    "a.parquet": as_table(lambda table, sink: pq.write_table(table, sink, row_group_size=50)),
    "a.arrow": as_table(write_arrow(pa.ipc.new_file)),
    "a.arrows": as_table(write_arrow(pa.ipc.new_stream)),
}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Pauses take no time, but count on the clock of the retries. Blocks are small."""
    clock = SimpleNamespace(seconds=0.0)

    def sleep(seconds):
        clock.seconds += seconds

    monkeypatch.setattr(retries, "sleep", sleep)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(file, "RUN_BLOCK", BLOCK)
    monkeypatch.setattr(file, "CHECK_BLOCK", BLOCK // 4)
    retries._host_named.cache_clear()
    return clock


@pytest.fixture
def server():
    with FaultyServer(FILES) as server:
        yield server


def input_at(url):
    (source,) = find_inputs([url], None, lambda _: False)
    return source


def content(source):
    with source.open(whole=True) as opened:
        return opened.read()


def in_mid_file(request):
    return request.range and request.range[0] > 2 * BLOCK


@pytest.mark.parametrize("name", FILES)
def test_a_healthy_server_gives_every_format(name, server):
    assert read(f"{server.url}/{name}") == TEXTS


@pytest.mark.parametrize("when", [in_mid_file, lambda request: True], ids=["in mid-file", "at the start"])
@pytest.mark.parametrize("fault", [*FAULTS, 429, 500])
def test_a_faulty_reply_is_asked_for_again(fault, when, server, monkeypatch):
    monkeypatch.setattr(clients, "STALL_SECONDS", 0.1 if fault == "stall" else 20)
    times = 1 if fault == "plain page" and when is not in_mid_file else 2
    server.fault = in_turn(*[fault] * times, when=when)
    assert content(input_at(f"{server.url}/a.jsonl")) == LINES
    assert server.faults[fault]


def test_a_stray_refusal_among_other_faults_is_not_final(server):
    server.fault = in_turn(503, "cut", 403, 503, 404, 403, when=in_mid_file)
    assert content(input_at(f"{server.url}/a.jsonl")) == LINES


def test_a_healthy_server_gets_one_request_for_each_block(server):
    content(input_at(f"{server.url}/a.jsonl"))
    assert [request.range[0] for request in server.requests] == [0, *range(0, len(LINES), BLOCK)]


def test_an_empty_file_has_no_range(server):
    server.files["empty.jsonl"] = b""
    assert read(f"{server.url}/empty.jsonl") == []


def test_an_outage_of_ten_minutes_costs_only_time(server, clock, caplog, monkeypatch):
    monkeypatch.setattr(retries, "QUIET_SECONDS", 0)
    source = input_at(f"{server.url}/a.jsonl")
    server.fault = lambda request: 503 if in_mid_file(request) and clock.seconds < 600 else None
    assert content(source) == LINES
    assert clock.seconds >= 600
    assert caplog.messages[0] == (
        f"Waiting up to 30 minutes for {server.url}: the server answered 503 Service Unavailable."
    )
    assert len(caplog.messages) <= 12


@pytest.mark.parametrize(
    ("fault", "words", "seconds"),
    [
        (403, "could not be listed: the server answered 403 Forbidden", 1),
        (404, "No file matches .*404 Not Found", 1),
        (503, "could not be listed: the server answered 503", 90),
        ("page", "a web page in place of the file", 90),
    ],
)
def test_a_failure_at_the_start_is_named_soon(fault, words, seconds, server, clock):
    server.fault = lambda request: fault
    with pytest.raises(InputError, match=words):
        input_at(f"{server.url}/a.jsonl")
    assert clock.seconds < seconds


def test_a_mistyped_host_fails_soon(clock, monkeypatch):
    def resolve(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with pytest.raises(InputError, match=r"https://localhost/a\.jsonl could not be listed.*not known"):
        input_at("https://localhost/a.jsonl")
    assert clock.seconds < 11


@pytest.mark.parametrize("seconds_per_request", [0, 20])
def test_many_files_share_one_wait(seconds_per_request, server, clock, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 300)
    source = input_at(f"{server.url}/a.jsonl")

    def fail(request):
        clock.seconds += seconds_per_request
        return 503

    server.fault = fail
    for _ in range(40):
        with pytest.raises(UnreadableError, match="503"):
            content(source)
    assert 300 <= clock.seconds < 600


def test_one_file_that_always_fails_does_not_cost_the_others(server, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 60)
    bad, good = input_at(f"{server.url}/a.csv"), input_at(f"{server.url}/a.jsonl")
    server.fault = lambda request: 500 if request.path == "/a.csv" else None
    with pytest.raises(UnreadableError, match="500"):
        content(bad)
    assert content(good) == LINES


@pytest.mark.parametrize("name", [*FILES, "a.txt"])
def test_a_resume_mends_what_a_lost_network_left(name, server, scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 0)
    stored = server.files.setdefault(name, LINES[: 4 * BLOCK])
    reads = []

    def fetch(self, start, end, original=file._RemoteFile._fetch):
        """Only the run itself fails, in the second half of the file, and not the checks before it."""
        is_lost = self._whole and any(reads) and start <= 0.6 * len(stored) < end
        server.fault = lambda request: "dropped" if is_lost else None
        reads.append(self._whole)
        return original(self, start, end)

    with monkeypatch.context() as patch:
        patch.setattr(file._RemoteFile, "_fetch", fetch)
        patch.setattr(file, "CHECK_BLOCK", BLOCK)
        patch.setattr(archives, "_SMALL_MEMBER_BYTES", 0)
        broken = score_corpus(scorer, f"{server.url}/{name}", tmp_path / "remote")
    assert (broken.complete, broken.failed, len(broken.failed_files)) == (False, 0, 1)
    server.fault = in_turn()
    assert score_corpus(scorer, f"{server.url}/{name}", tmp_path / "remote").complete
    score_corpus(scorer, written(tmp_path / name, stored), tmp_path / "local")
    assert_same_rows(tmp_path / "remote", tmp_path / "local")


@pytest.mark.parametrize(
    ("has_etags", "other"),
    [(True, LINES[:-9] + b"x" + LINES[-8:]), (False, LINES + LINES), (False, LINES[:99])],
)
def test_a_file_that_is_replaced_in_mid_run_is_not_spliced(has_etags, other, server, clock):
    server.has_etags = has_etags
    with input_at(f"{server.url}/a.jsonl").open(whole=True) as opened:
        opened.read(BLOCK)
        server.files["a.jsonl"] = other
        with pytest.raises(UnreadableError, match="replaced"):
            opened.read()
    assert clock.seconds < 1


def test_a_stream_is_not_taken_up_again_in_a_newer_file(server):
    server.reply_to = lambda request: Reply(200, LINES, {"Last-Modified": "Monday"})
    source = input_at(f"{server.url}/a.jsonl")
    server.reply_to = lambda request: Reply(200, LINES, {"Last-Modified": "Tuesday"})
    with pytest.raises(UnreadableError, match="replaced"):
        content(source)


def test_a_page_that_is_served_by_ranges_is_waited_out(server, monkeypatch):
    source = input_at(f"{server.url}/a.jsonl")
    page = Reply(206, PAGE, {"Content-Type": "text/html", "Content-Range": f"bytes 0-63/{len(PAGE)}"})
    pages, healthy = repeat(page, 9), server.reply_to
    server.reply_to = lambda request: next(pages, None) or healthy(request)
    assert content(source) == LINES


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_a_server_without_ranges_gives_a_plain_stream(name, framing, server, monkeypatch):
    monkeypatch.setattr(file, "RUN_BLOCK", 1 << 20 if name == "a.parquet" else BLOCK)
    server.has_ranges, server.has_etags, server.framing = False, False, framing
    server.fault = in_turn("cut", "plain page")
    source = input_at(f"{server.url}/{name}")
    server.fault = in_turn("cut", "plain page", "page", "headers only")
    server.requests.clear()
    assert content(source) == FILES[name]
    assert len(server.requests) == 5
    assert read(f"{server.url}/{name}") == TEXTS


def test_large_parquet_needs_ranges(server, monkeypatch):
    monkeypatch.setattr(http, "RUN_BLOCK", BLOCK)
    server.has_ranges = False
    with pytest.raises(InputError, match=r"sends no ranges\. Download it"):
        input_at(f"{server.url}/a.parquet")


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
@pytest.mark.parametrize("least_bytes", [0, 2000])
def test_replies_that_are_compressed_unasked_are_decoded(least_bytes, encoding, pack, name, server):
    def reply_to(request, healthy=server.reply_to):
        reply = healthy(request)
        if len(reply.body) < least_bytes:
            return reply
        return Reply(reply.status, pack(reply.body), reply.headers | {"Content-Encoding": encoding})

    server.reply_to = reply_to
    assert content(input_at(f"{server.url}/{name}")) == FILES[name]


def test_a_gzip_file_that_is_labelled_as_an_encoding_keeps_its_bytes(server):
    def reply_to(request, healthy=server.reply_to):
        reply = healthy(request)
        return Reply(reply.status, reply.body, reply.headers | {"Content-Encoding": "gzip"})

    server.reply_to = reply_to
    assert content(input_at(f"{server.url}/a.jsonl.gz")) == FILES["a.jsonl.gz"]


def test_a_signed_url_works_with_a_fresh_signature_and_shows_nowhere(
    server, scorer, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(retries, "QUIET_SECONDS", 0)
    caplog.set_level(logging.DEBUG)
    url = f"{server.url.replace('://', '://me:s3cret@')}/a.jsonl?{SIGNATURE}"
    server.query = SIGNATURE
    faults = in_turn(503, "dropped", "cut")

    def expire(request):
        if in_mid_file(request) and (tmp_path / "run" / "_run.json").exists():
            return faults(request) or 403
        return None

    server.fault = expire
    expired = score_corpus(scorer, url, tmp_path / "run")
    assert "403" in expired.failed_files[0].error
    assert server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret").decode()
    server.fault, server.query = in_turn(), SIGNATURE + "2"
    with pytest.raises(InputError, match="403") as refusal:
        score_corpus(scorer, url, tmp_path / "run")
    resumed = score_corpus(scorer, url + "2", tmp_path / "run")
    assert (resumed.complete, resumed.documents) == (True, len(TEXTS))
    assert "Waiting" in caplog.text
    shown = [
        caplog.text,
        repr(expired),
        repr(input_at(url + "2")),
        *traceback.format_exception(refusal.value),
    ]
    stored = [path.read_bytes().decode("latin-1") for path in (tmp_path / "run").iterdir()]
    assert "s3cret" not in "".join([*shown, *stored])


def test_a_redirect_keeps_its_signature(server):
    server.query, healthy = SIGNATURE, server.reply_to
    moved = Reply(302, b"", {"Location": f"/a.jsonl?{SIGNATURE}"})
    server.reply_to = lambda request: moved if request.path == "/moved.jsonl" else healthy(request)
    assert read(f"{server.url}/moved.jsonl") == TEXTS


def test_two_files_that_differ_only_in_their_queries_are_not_taken_for_one(server):
    server.reply_to = lambda request: Reply(200, b'{"text": "%b"}' % request.query[-1].encode())
    assert read(f"{server.url}/a.jsonl?old=a", f"{server.url}/a.jsonl?new=a") == ["a"]
    with pytest.raises(Failure, match="name"):
        read(f"{server.url}/a.jsonl?id=1", f"{server.url}/a.jsonl?id=2")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8/a@b.txt?to=c@d", "https://host:8/a@b.txt"),
        ("https://host?to=c@d", "https://host"),
        ("s3://KEY:se/cr+et@bucket/a?.txt", "s3://bucket/a?.txt"),
        ("az://box/a.txt?sv=1&sig=x", "az://box/a.txt"),
        ("hf://datasets/a/b@main/c.txt", "hf://datasets/a/b@main/c.txt"),
        ("zip://*.txt::https://me:x@host/a.zip?token", "zip://*.txt::https://host/a.zip"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize("fault", [503, "stall"])
def test_shutting_an_executor_down_ends_its_waits(fault, server, monkeypatch):
    monkeypatch.undo()
    source, waiting = input_at(f"{server.url}/a.jsonl"), threading.Event()
    server.fault = lambda request: waiting.set() or fault
    executor = CancellingExecutor(1, "test")
    future = executor.submit(content, source)
    waiting.wait()
    executor.shutdown()
    assert isinstance(future.exception(), Cancelled)


def test_an_interruption_ends_the_looks_that_are_waiting(server, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 10)
    first, second = input_at(f"{server.url}/a.csv"), input_at(f"{server.url}/a.jsonl")
    waiting, endings = threading.Event(), []
    server.fault = lambda request: waiting.set() or 503

    def first_read(source):
        if source is first:
            waiting.wait()
            raise KeyboardInterrupt
        try:
            content(source)
        except BaseException as ending:
            endings.append(type(ending))

    with pytest.raises(KeyboardInterrupt):
        map_inputs(first_read, [first, second])
    assert endings == [Cancelled]


def test_the_stamp_is_the_etag_or_else_the_time_of_modification(server):
    assert input_at(f"{server.url}/a.jsonl").stamp == f"{zlib.crc32(LINES):x}"
    server.has_etags = False
    assert input_at(f"{server.url}/a.jsonl").stamp is None
    server.reply_to = lambda request: Reply(200, LINES, {"Last-Modified": "today"})
    assert input_at(f"{server.url}/a.jsonl").stamp == "today"


class Flaky(MemoryFileSystem):
    """A file system with errors of its own, which quote the URL. It lists as most do, a folder at a time."""

    protocol = "flaky"
    faults = iter(())
    find = fsspec.AbstractFileSystem.find

    @classmethod
    def _strip_protocol(cls, path):
        return MemoryFileSystem._strip_protocol(path.rpartition("@")[2].removeprefix("flaky://"))

    def ls(self, path, detail=True, **options):
        if path.endswith("below") and next(self.faults, None):
            raise ConnectionResetError("Lost flaky://me:s3cret@top, with the password 's3cret'")
        return super().ls(path, detail, **options)

    def _open(self, path, *_, **__):
        stored = self.store[path].getvalue()

        class File(io.BytesIO):
            def read(this, count):
                fault = next(self.faults, None)
                if fault == "error":
                    raise RuntimeError("The channel is closed")
                return super().read(count // 2 if fault else count)

        return File(stored)


@pytest.fixture
def flaky():
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    memory = fsspec.filesystem("memory")
    memory.pipe({"/top/a.jsonl": LINES, "/top/below/b.jsonl": LINES})
    yield Flaky
    Flaky.faults = iter(())
    memory.rm("/top", recursive=True)


@pytest.mark.parametrize("pattern", ["top", "top/**/*.jsonl"])
def test_any_file_system_is_listed_and_read_again_after_a_fault(pattern, flaky):
    flaky.faults = iter(["error", "error", None, None, "short", "error", None, "short"])
    assert read(f"flaky://{pattern}") == 2 * TEXTS
    assert not list(flaky.faults)


def test_a_folder_that_cannot_be_listed_is_an_error_without_the_password(flaky):
    flaky.faults = repeat("error")
    with pytest.raises(InputError, match="flaky://top could not be listed: Lost flaky://top") as failure:
        read("flaky://" + "me:s3" + "cret@top")
    assert "s3cret" not in "".join(traceback.format_exception(failure.value))


class Hub(FaultyServer):
    def reply_to(self, request):
        if "/resolve/" in request.path:
            return super().reply_to(request)
        tree = [{"type": "file", "path": "a.jsonl", "size": len(LINES), "oid": "blob"}]
        return Reply(200, json.dumps(tree if "/tree/" in request.path else {"id": "me/data"}).encode())


def test_the_hub_is_listed_and_read_through_faults(monkeypatch):
    with Hub({"datasets/me/data/resolve/main/a.jsonl": LINES}) as hub:
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": hub.url, "token": "dummy"})
        # Or huggingface_hub would ask the real Hub how to fill in its User-Agent.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        hub.fault = in_turn(503, "page")
        source = input_at("hf://datasets/me/data")
        hub.fault = in_turn("short", "page", 503, "dropped", "cut", "wrong range", when=in_mid_file)
        assert (content(source), source.stamp) == (LINES, "blob")
        assert hub.faults.total() == 8
        assert hub.requests[-1].headers["Authorization"] == "Bearer dummy"
