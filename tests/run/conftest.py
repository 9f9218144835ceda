import pytest

from fastppl import Scorer
from helpers import random_texts, write_jsonl


@pytest.fixture
def dump(tmp_path, monkeypatch):
    """Two files, which make many pools and a part for each."""
    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 1})
    monkeypatch.setattr("fastppl.store.part_writer.PART_BYTES", 0)
    write_jsonl(tmp_path / "dump" / "a.jsonl", [*random_texts(500, 80), "", {"text": 5}])
    write_jsonl(tmp_path / "dump" / "b.jsonl", random_texts(500, 80, seed=1))
    return tmp_path / "dump"


@pytest.fixture
def scorer(model):
    return Scorer(model, threads=2)


@pytest.fixture
def stop_at():
    """Makes a listener that interrupts the run at a share of its work."""

    def listener(share):
        def interrupt(progress):
            if progress.share > share:
                raise KeyboardInterrupt

        return {"on_progress": interrupt}

    return listener
