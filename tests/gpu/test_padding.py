"""The lengths that a CUDA session is given. A CPU session stands in for the card."""

import numpy as np
import onnxruntime as ort
import pytest

from fastppl import Scorer
from fastppl.engine.backends import providers
from helpers import make_checkpoint


@pytest.mark.parametrize(
    ("name", "config", "lengths"),
    [
        ("mistral", {}, {5: 8, 20: 20, 21: 24}),
        ("gpt2", {"n_positions": 99}, {95: 96, 98: 98}),  # 100 would pass its last position.
        ("phi3-longrope", {}, {61: 64, 65: 65, 66: 68}),  # Over 65, it takes other frequencies.
    ],
)
def test_a_length_is_padded_to_a_multiple_of_4_unless_that_would_change_the_score(
    name, config, lengths, tmp_path, monkeypatch
):
    shapes = []

    class Card(ort.InferenceSession):
        def run(self, names, feed, options=None):
            shapes.append(np.shape(feed.get("input_ids")))
            return super().run(names, feed, options)

    monkeypatch.setattr(providers, "start_session", lambda kind, card, graph, *_: Card(graph))
    on_cuda = Scorer(make_checkpoint(tmp_path, name, config=config), device="cuda")
    on_cpu = Scorer(tmp_path, device="cpu")
    for length, padded in lengths.items():
        texts = [("some words " * 9)[:length], ("other text " * 9)[:length]]
        np.testing.assert_allclose(on_cuda.score(texts)["nll"], on_cpu.score(texts)["nll"], rtol=1e-5)
        assert shapes[-1] == (2, padded)
