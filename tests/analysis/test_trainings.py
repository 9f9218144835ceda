"""Which runs make a trend, and at which steps."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from fastppl import compare
from fastppl.analysis.trainings import find_trainings
from helpers import written

SETTINGS = dict.fromkeys(["tokenizer_fingerprint", "protocol", "window", "stride", "start_token", "revision"])


def run_of(model, path="run", **settings):
    own = {"model": model, "model_fingerprint": settings.get("revision", model), "precision": "fp32"}
    return SimpleNamespace(path=path, settings=SETTINGS | own | settings)


def steps(runs):
    return [list(training.steps.values()) for training in find_trainings(runs)]


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("out/checkpoint-1000 out/checkpoint-2000 ./out/checkpoint-500/", [[500, 1000, 2000]]),
        ("step_100 step_20", [[20, 100]]),
        (r"c:\llama-2-7b\global_step3000 c:\llama-2-7b\global_step400", [[400, 3000]]),
        ("iter_0001000 iter_0000500", [[500, 1000]]),
        ("checkpoint-1000/hf checkpoint-500/hf", [[500, 1000]]),
        ("checkpoint-20/global_step20 checkpoint-3/global_step3", [[3, 20]]),
        ("epoch-10 epoch-2", [[2, 10]]),
        ("epoch-2/step-300 epoch-1/step-100 epoch-1/step-200", [[100, 200, 300]]),
        ("epoch-2/step-100 epoch-1/step-100 epoch-1/step-300", [[100, 300, 400]]),
        ("epoch=1-step=90-val_loss=1.25 epoch=0-step=45-val_loss=2.5", [[45, 90]]),
        ("org/tiny-1.1B-step-240k-tokens503B org/tiny-1.1B-step-50K-tokens1T", [[50_000, 240_000]]),
        ("gpt2 out/checkpoint-2 out/checkpoint-1 out", [[1, 2]]),
        ("a/checkpoint-2 b/checkpoint-1 a/checkpoint-1 b/checkpoint-3", [[1, 2], [1, 3]]),
        ("EleutherAI/pythia-70m EleutherAI/pythia-160m", []),
        ("gpt2 distilgpt2", []),
        ("checkpoint-5 ./checkpoint-5", []),
        ("meta-llama/Llama-2-7b meta-llama/Llama-3-7b", []),
        ("out/seed-1 out/seed-2", []),
        ("seed-1/checkpoint-500 seed-2/checkpoint-1000", []),
        ("pythia-70m-step1000 pythia-160m-step2000", []),
        ("checkpoint-70m checkpoint-160m checkpoint-1.5b checkpoint-2.5b", []),
        ("sft-epoch3/checkpoint-500 sft-epoch5/checkpoint-1000", []),
        ("checkpoints/4711 checkpoints/4712 jupiter-1 jupiter-2", []),
    ],
)
def test_only_checkpoints_of_one_training_make_a_trend(models, expected):
    assert steps({model: run_of(model) for model in models.split()}) == expected


def test_runs_that_were_scored_in_other_ways_make_other_trends():
    runs = {"a": run_of("step-1"), "b": run_of("step-2", precision="int8")}
    assert steps(runs) == []
    runs |= {"c": run_of("step-2"), "d": run_of("step-1", precision="int8")}
    names = [training.name for training in find_trainings(runs)]
    assert names == ["step-*, precision fp32", "step-*, precision int8"]


def test_labels_number_only_different_models_of_one_name():
    assert steps({"step1": run_of("gpt2"), "step2": run_of("gpt2")}) == []
    assert steps({"step1": run_of("gpt2"), "step2": run_of("distilgpt2")}) == []
    assert steps({name: run_of(name, model_fingerprint="frozen") for name in ("step1", "step2")}) == [[1, 2]]
    saved_again = run_of("latest", "runs/step1/web", model_fingerprint="other")
    assert steps({"step2": run_of("latest"), "web": saved_again}) == [[1, 2]]
    twin = run_of("step-1", model_fingerprint="other")
    assert steps({"a": run_of("step-1"), "b": twin, "c": run_of("step-2")}) == []


def test_a_hub_revision_has_the_step_of_its_branch_or_else_of_its_label(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    runs = {"7": run_of("org/pythia", revision="abc"), "8": run_of("org/pythia", revision="def")}
    assert steps(runs) == [[7, 8]]
    for branch, commit in {"main": "abc", "step1000": "abc", "step512": "def"}.items():
        written(tmp_path / "models--org--pythia" / "refs" / branch, commit)
    assert [training.steps for training in find_trainings(runs)] == [{"8": 512, "7": 1000}]


def test_the_page_draws_steps_to_scale_and_leaves_other_models_unjoined(runs, tmp_path, tmp_path_factory):
    def page(*models):
        paths = {}
        for model, folder in zip(models, ["base", "narrow", "base", "base"], strict=False):
            paths[model] = shutil.copytree(runs[folder], tmp_path_factory.mktemp("copy") / "run")
            manifest = json.loads((paths[model] / "_run.json").read_text())
            manifest["settings"] |= {"model": model, "model_fingerprint": model, "window": 1, "stride": 1}
            written(paths[model] / "_run.json", json.dumps(manifest))
        compare(paths, html=tmp_path / "page.html")
        return (tmp_path / "page.html").read_text()

    text = page("<i>/step-1000", "<i>/step-2500", "<i>/step-500", "final")
    [line] = re.findall(r'<polyline[^>]* points="(.*?)"', text)
    (x500, y500), (x1000, y1000), (x2500, y2500) = (map(float, point.split(",")) for point in line.split())
    assert x2500 - x1000 == pytest.approx(3 * (x1000 - x500), abs=0.5) and x500 < x1000
    assert y500 == y1000 != y2500
    assert "Runs outside the trend" in text and "<i>" not in text
    text = page("gpt2", "distilgpt2")
    assert "<polyline" not in text and "Trend" not in text and "Differences" in text
