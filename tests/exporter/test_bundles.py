import json
import os
import shutil
from pathlib import Path

import pytest

from fastppl import Scorer
from fastppl.exporter import ModelError, checksums, export, load_bundle
from fastppl.exporter.api import received_bundle
from forked import Forked
from helpers import make_checkpoint


def test_a_moved_bundle_needs_neither_its_checkpoint_nor_a_cache(scorer, tmp_path, monkeypatch):
    export(make_checkpoint(tmp_path / "model"), tmp_path / "bundle")
    shutil.rmtree(tmp_path / "model")
    moved = (tmp_path / "bundle").rename(tmp_path / "elsewhere")
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path / "unused"))
    assert Scorer(moved).score(["some text"]) == scorer.score(["some text"])
    assert not (tmp_path / "unused").exists()
    assert str(tmp_path) not in (moved / "fastppl.json").read_text()


def test_the_cache_follows_content_and_not_names(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    assert load_bundle(copy).folder == load_bundle(model).folder
    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(-50_000, 2)
        file.write(b"\1")
    assert load_bundle(copy).folder != load_bundle(model).folder


def test_two_exports_at_once_give_one_whole_bundle(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path))
    processes = [Forked("score", model, "--text", "hello", "--json") for _ in range(2)]
    first, second = (json.loads(process.communicate()[0])["nll"] for process in processes)
    assert first == second
    assert sum(path.is_dir() for path in (tmp_path / "bundles").iterdir()) == 1


def test_export_leaves_a_used_folder_alone(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match="already exists"):
        export(model, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_cut_copy_is_refused(model, tmp_path):
    data = export(model, tmp_path).folder / "fp32.data"
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"fp32\.data.*Copy the bundle again"):
        Scorer(tmp_path)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"256") if path.name == "fastppl.json" else len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damage_to_any_file_of_a_users_bundle_is_refused(model, tmp_path):
    paths = export(model, tmp_path, precision="int8").paths
    assert set(paths) == set(tmp_path.iterdir())
    for path in paths:
        whole = path.read_bytes()
        for damage in (flip_a_bit, Path.unlink)[: 1 if path.name == "fastppl.json" else 2]:
            damage(path)
            with pytest.raises(ModelError, match=r"(checksum|missing)\. Copy the bundle again"):
                Scorer(tmp_path)
            path.write_bytes(whole)


@pytest.mark.parametrize("name", ["fp32.data", "tokenizer.json", "fastppl.json"])
def test_a_damaged_bundle_in_the_cache_is_exported_again(name, model, scorer, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path))
    monkeypatch.setattr(checksums, "_SMALLEST_CACHED_BYTES", 0)
    path = Scorer(model).bundle.folder / name
    saved = path.stat()
    flip_a_bit(path)
    os.utime(path, ns=(saved.st_atime_ns, saved.st_mtime_ns))
    assert Scorer(model).score(["some text"]) == scorer.score(["some text"])
    assert Scorer(model).bundle.key == scorer.bundle.key


def test_untouched_files_are_not_read_again_for_their_checksums(model, monkeypatch):
    monkeypatch.setattr(checksums, "_SMALLEST_CACHED_BYTES", 0)
    first = load_bundle(model)
    monkeypatch.delattr(checksums, "_read_digest")
    assert load_bundle(model) == first


def test_a_damaged_copy_from_another_machine_is_received_again(scorer):
    def fill(folder):
        for path in scorer.bundle.paths:
            shutil.copy(path, folder)

    key = scorer.bundle.key
    flip_a_bit(received_bundle(key, fill).folder / "fp32.data")
    assert received_bundle(key, None) is None
    assert received_bundle(key, fill).key == key


def test_a_later_format_is_refused(model, tmp_path):
    path = export(model, tmp_path).folder / "fastppl.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    with pytest.raises(ModelError, match=r"format 99.*Upgrade"):
        Scorer(tmp_path)
