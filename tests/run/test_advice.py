import logging

import pytest

from fastppl import Scorer, score_corpus
from fastppl.run.progress import Int8Advice, Progress
from helpers import random_texts, write_jsonl


@pytest.fixture(autouse=True)
def messages(caplog):
    caplog.set_level(logging.INFO, "fastppl")


def at(seconds, seconds_left):
    return Progress(seconds, tokens=1, bytes_scored=seconds, bytes_total=seconds + seconds_left)


def test_a_long_fp32_run_hears_once_what_int8_would_save(scorer, caplog):
    listener = Int8Advice(scorer)
    for progress in at(1, 9000), at(30, 590):
        listener(progress)
    assert not caplog.messages
    for progress in at(31, 4200), at(32, 4200):
        listener(progress)
    (message,) = caplog.messages
    assert "70 minutes are left" in message
    assert "roughly 20 minutes" in message or "roughly 35 minutes" in message


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"protocol": "hf"}, {"start_token": "none"}])
def test_a_run_that_int8_cannot_help_hears_nothing(model, options, caplog):
    listener = Int8Advice(Scorer(model, **options))
    caplog.clear()
    listener(at(30, 9000))
    assert not caplog.messages


def test_the_advice_follows_a_run_that_shows_its_progress(scorer, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("fastppl.run.progress._LONG_SECONDS", 0)
    monkeypatch.setattr("fastppl.run.progress._SETTLED_SECONDS", 0)
    score_corpus(
        scorer, write_jsonl(tmp_path / "in.jsonl", random_texts(100, 300)), on_progress=lambda _: None
    )
    assert sum("--precision int8" in message for message in caplog.messages) == 1
