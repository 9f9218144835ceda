import logging
import threading
import time

import pytest

from fastppl.exporter import progress


@pytest.fixture(autouse=True)
def impatient(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "fastppl")
    for name in ("_QUIET_SECONDS", "_LINE_SECONDS", "_TICK_SECONDS"):
        monkeypatch.setattr(progress, name, 0.01)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_long_step_tells_a_log_how_far_it_has_come(caplog):
    for done in progress.show_count(range(3), "Calibrating", "layers"):
        wait_for(lambda words=f"Calibrating: {done} of 3 layers [": words in caplog.text)


def test_a_terminal_gets_a_bar_instead(caplog, capsys, monkeypatch):
    monkeypatch.setattr(progress, "has_terminal", lambda: True)
    for done in progress.show_count(range(2), "Calibrating", "layers"):
        wait_for(lambda share=f" {50 * done}% ": share in capsys.readouterr().err)
    assert not caplog.messages


def test_a_short_step_shows_nothing_and_a_failed_one_leaves_no_thread(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 60)
    with pytest.raises(ZeroDivisionError):
        for number in progress.show_count([0], "Dividing", "numbers"):
            1 / number
    assert not caplog.messages
    assert "fastppl-progress" not in [thread.name for thread in threading.enumerate()]
