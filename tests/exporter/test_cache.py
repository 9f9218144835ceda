"""The cache's bound, its leases and `fastppl cache`."""

import errno
import gc
import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from fastppl import Scorer, score_corpus
from fastppl.cli import fastppl
from fastppl.exporter import Bundle, ModelError, export, load_bundle
from fastppl.exporter.cache import (
    CachedBundle,
    bound_bytes,
    cached_bundles,
    cached_folder,
    clear,
    files,
    record_source,
    take_lease,
    write_cached,
)
from helpers import assert_same_rows, random_texts, write_jsonl, written


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path / "cache"))
    gc.disable()  # A lease must end with its last holder, and not with some later collection.
    yield tmp_path / "cache"
    gc.enable()


def name(number, ending="fp32-cpu-v2-r2-00000000"):
    return f"{number:032x}-{ending}"


def fill_1kb(folder):
    written(folder / "fastppl.json", "{}")
    written(folder / "fp32.data", bytes(998))


def use(cache, number, fill=fill_1kb):
    """Opens a stand-in for a bundle, and returns its lease."""
    return cached_folder(cache / "bundles" / name(number), fill, take_lease)


def held():
    return sorted(int(bundle.folder.name[:32], 16) for bundle in cached_bundles())


def listing(*arguments):
    return CliRunner().invoke(fastppl, ["cache", *arguments], catch_exceptions=False).stdout


def test_the_least_recently_used_goes_first_and_is_named(cache, monkeypatch, caplog):
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", "3kB")
    caplog.set_level("INFO", "fastppl")
    for number in (1, 2, 3):
        use(cache, number)
        os.utime(cache / "bundles" / name(number), (number, number))
    use(cache, 1)
    use(cache, 4)
    assert held() == [1, 3, 4]
    assert [name(2) in line and "1.0 KB" in line for line in caplog.messages] == [True]
    assert len(list((cache / "bundles").iterdir())) == 3


def test_a_bundle_over_the_bound_serves_until_its_last_holder_lets_go(cache, model, scorer, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", "0")
    first = Scorer(model)
    use(cache, 1)
    expected = scorer.score(["text"])
    assert first.score(["text"]) == expected
    copy = pickle.loads(pickle.dumps(first.bundle))
    pickled = pickle.dumps(first)
    del first
    clear()
    assert [bundle.folder for bundle in cached_bundles()] == [copy.folder]
    del copy
    assert len(clear()) == 1
    assert pickle.loads(pickled).score(["text"]) == expected


def test_a_stopped_int8_run_resumes_after_its_bundle_was_removed(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", "stock")
    source = write_jsonl(tmp_path / "in.jsonl", random_texts(8, 200))
    score_corpus(model, source, tmp_path / "whole", precision="int8")
    score_corpus(model, source, tmp_path / "run", precision="int8", limit=4)
    assert [bundle.is_pinned for bundle in clear()] == [False]
    assert score_corpus(model, source, tmp_path / "run", precision="int8").complete
    assert_same_rows(tmp_path / "run", tmp_path / "whole")


def test_a_process_that_inherits_a_lease_holds_it_until_it_is_killed(cache):
    lease = use(cache, 1)
    manifest = (cache / "bundles" / name(1) / "fastppl.json").stat()
    descriptors = [int(path.name) for path in Path("/dev/fd").iterdir() if path.exists()]
    inherited = [fd for fd in descriptors if os.path.samestat(os.fstat(fd), manifest)]
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=-1, pass_fds=inherited) as child:
        del lease
        assert clear() == []
        child.kill()
    assert len(clear()) == 1


def test_room_is_made_while_an_export_writes(cache, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", "1.5kB")
    use(cache, 1)
    removed = threading.Event()
    remove = CachedBundle.remove
    monkeypatch.setattr(CachedBundle, "remove", lambda bundle: remove(bundle) and not removed.set())

    def fill(folder):
        fill_1kb(folder)
        assert removed.wait(30)
        clear()

    use(cache, 2, fill)
    assert held() == [2]


def test_no_removal_takes_a_bundle_from_a_user(cache, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", "0")

    def read(turn):
        lease = use(cache, turn % 3)
        clear()
        return lease and len((cache / "bundles" / name(turn % 3) / "fp32.data").read_bytes())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, range(60))) == {998}


def test_a_lease_that_waited_for_a_removal_fails_and_the_bundle_is_made_again(cache, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    use(cache, 1)

    def remove_first(*arguments):
        patch.undo()
        assert clear()
        fcntl.flock(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", remove_first)
        lease = use(cache, 1)
    assert lease
    assert [bundle.is_in_use() for bundle in cached_bundles()] == [True]


@pytest.mark.parametrize(
    ("setting", "free", "bound"),
    [("", 1e12, 50e9), ("", 3e9, 2e9), ("1.5 gb", 1e12, 1.5e9), ("2GiB", 1e12, 2**31), ("1T", 9e9, 9e9)],
)
def test_the_bound_suits_the_setting_and_the_disk(setting, free, bound, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", setting)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert bound_bytes(10**9) == bound


@pytest.mark.parametrize("setting", ["20", "-1GB", "lots"])
def test_a_bound_without_a_unit_is_refused_and_nothing_is_removed(setting, cache, monkeypatch):
    use(cache, 1)
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", setting)
    for attempt in (lambda: use(cache, 2), lambda: listing("--clear")):
        with pytest.raises(ModelError, match=r"FASTPPL_CACHE_SIZE.*such as 20GB"):
            attempt()
    assert held() == [1]


def test_a_full_disk_empties_the_cache_and_then_gives_advice(cache, model, tmp_path, monkeypatch):
    def fill_if_empty(folder):
        if held():
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        fill_1kb(folder)

    use(cache, 1)
    lease = use(cache, 2, fill_if_empty)
    with pytest.raises(ModelError, match=r"too full.*quota.*set FASTPPL_CACHE"):
        use(cache, 3, fill_if_empty)
    assert lease
    assert [path.name for path in (cache / "bundles").iterdir()] == [name(2)]
    monkeypatch.setattr(os, "fsync", fill_if_empty)
    with pytest.raises(ModelError, match=r"too full.*name a folder"):
        export(model, tmp_path / "bundle")
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_clear_removes_what_fastppl_left_and_nothing_else(cache, tmp_path):
    outside = written(tmp_path / "outside" / "fastppl.json", "{}").parent
    mine = ["notes.txt", "bundles/mine/fastppl.json", "bundles/a.lock", "bundles/a.partial/b", "digests/a"]
    mine += [f"bundles/{name(1)}-backup/fastppl.json", f"digests/{'b' * 64}", f"bundles/{name(7)}"]
    for path in mine:
        written(cache / path, "mine" * 50)
    (cache / "bundles" / name(2)).symlink_to(outside)
    (cache / "faster-graph").symlink_to(written(outside / ("a" * 32), "").parent)
    before = set(tmp_path.rglob("*"))
    for path in (f"{name(3)}.partial/a", f"{name(4)}.0123abcd.partial/a", f"{name(4)}.lock", f"{name(5)}/a"):
        written(cache / "bundles" / path, "")
    fill_1kb(cache / "bundles" / f"received-{'c' * 32}")
    (cache / "bundles" / name(5) / "link").symlink_to(outside)
    write_cached(f"digests/{'a' * 64}", b"a" * 64)
    assert len(clear()) == 1
    assert set(tmp_path.rglob("*")) == before


def test_an_export_removes_what_a_killed_one_left(cache):
    for number in (1, 2):
        written(cache / "bundles" / f"{name(number)}.0123abcd.partial" / "a", "")
        written(cache / "bundles" / f"{name(number)}.lock", "")
    written(cache / "bundles" / f"{name(2)}.partial" / "a", bytes(2000))
    assert "Unfinished exports take 2.0 KB" in listing()
    use(cache, 1)
    assert [path.name for path in (cache / "bundles").iterdir()] == [name(1)]


def test_a_cache_that_cannot_be_written_serves_its_bundles_and_gives_advice_for_others(cache, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    use(cache, 1)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(files, "FileLock", refuse)
    assert use(cache, 1)
    assert "not yours to remove" in listing("--clear")
    with pytest.raises(ModelError, match=r"cannot be written.*Set FASTPPL_CACHE"):
        use(cache, 2)


def test_only_the_newest_digests_are_kept(cache, monkeypatch):
    monkeypatch.setattr(files, "_MOST_NOTES", 2)
    names = [hashlib.sha256(bytes(number)).hexdigest() for number in range(4)]
    for number, digest in enumerate(names):
        write_cached(f"digests/{digest}", digest.encode())
        os.utime(cache / "digests" / digest, (number, number))
    assert {path.name for path in (cache / "digests").iterdir()} == set(names[2:])


def test_the_bound_spares_int8_bundles_of_the_first_rules_and_clear_does_not(cache, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "first-rules.zip", tmp_path)
    assert {bundle.describe().precision for bundle in cached_bundles()} == {"fp32", "int8"}
    monkeypatch.setenv("FASTPPL_CACHE_SIZE", "0")
    use(cache, 1)
    assert {bundle.describe().precision for bundle in cached_bundles()} == {None, "int8"}
    assert "chat (pinned)" in listing()
    assert "holds 0 bundles" in listing("--clear")


def test_the_listing_tells_bundles_apart_and_shows_names_as_text(cache, model, tmp_path):
    assert "holds 0 bundles" in listing()
    assert not cache.exists()
    bundle = load_bundle(model)
    sources = [tmp_path / training / ("long" * 10) / "checkpoint-5" for training in ("a", "b\x1b[2J\n")]
    for number, source in enumerate(sources):
        source.mkdir(parents=True)
        use(cache, number)
        record_source(cache / "bundles" / name(number), str(source), None)
        os.utime(cache / "bundles" / name(number), (10**9 + number, 10**9 + number))
    lines = listing().splitlines()
    assert lines[1].split()[:5] == ["in", "use", "fp32", "cpu", bundle.manifest.fingerprint[:8]]
    assert lines[1].endswith(f"  {model}")
    assert lines[2].startswith("2001-09-0") and r"/b\x1b[2J\n/long" in lines[2]
    assert lines[3].endswith(f" KB  {sources[0]}")
    shown = json.loads(listing("--json"))
    assert [entry["model"] for entry in shown["bundles"][1:]] == [str(sources[1]), str(sources[0])]
    assert shown["bytes"] == sum(path.stat().st_size for path in cache.glob("bundles/*/*"))
    shown = json.loads(listing("--clear", "--json"))
    assert (shown["removed"], [entry["in_use"] for entry in shown["bundles"]]) == (2, [True])
    assert Bundle.open(bundle.folder).key == bundle.key
