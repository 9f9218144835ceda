import json
import shutil
import subprocess

import pytest

from fastppl import Scorer
from fastppl.exporter import ModelError, export, load_bundle
from helpers import command, make_checkpoint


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
    arguments = command("score", model, "--text", "hello", "--json")
    processes = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(each.communicate()[0])["nll"] for each in processes)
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


def test_a_later_format_is_refused(model, tmp_path):
    path = export(model, tmp_path).folder / "fastppl.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    with pytest.raises(ModelError, match=r"format 99.*Upgrade"):
        Scorer(tmp_path)
