"""The `document` protocol for the peers, written apart from fastppl's own so that it checks it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Score = Callable[[list[str]], tuple[float, int]]
Window = list[int]  # the start token, then the targets


def layouts(threads: int) -> list[dict[str, int]]:
    """Streams of one thread with small and large batches, and one stream of all the threads."""
    return [{"streams": n, "batch": batch} for n, batch in ((threads, 256), (threads, 1024), (1, 512))]


class Text:
    def __init__(self, model: str, window: int) -> None:
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        local = Path(model) / "tokenizer.json"
        path = str(local) if local.exists() else hf_hub_download(model, "tokenizer.json")
        self.tokenizer = Tokenizer.from_file(path)
        self.tokenizer.encode_special_tokens = True
        self._start, self._window = self.tokenizer.token_to_id("<|endoftext|>"), window

    def windows(self, texts: list[str]) -> list[Window]:
        """Longest first."""
        documents = [each.ids for each in self.tokenizer.encode_batch(texts, add_special_tokens=False)]
        cut = [
            [self._start, *x[at : at + self._window]]
            for x in documents
            for at in range(0, len(x), self._window)
        ]
        return sorted(cut, key=len, reverse=True)


def batches(windows: list[Window], budget: int) -> Iterator[tuple[Any, Any]]:
    """Right-padded inputs and their targets, -100 in the padding, which is at most a tenth of a row."""
    while windows:
        length = len(windows[0]) - 1
        rows = [row for row in windows[: max(budget // length, 1)] if len(row) - 1 >= 0.9 * length]
        windows = windows[len(rows) :]
        inputs, targets = np.zeros((len(rows), length), np.int64), np.full((len(rows), length), -100)
        for index, row in enumerate(rows):
            inputs[index, : len(row) - 1], targets[index, : len(row) - 1] = row[:-1], row[1:]
        yield inputs, targets


def from_logits(text: Text, logits: Callable[[Any], Any], threads: int, streams: int, batch: int) -> Score:
    """Scores with a tool that returns logits. PyTorch reduces them, several times faster than numpy."""
    import torch

    torch.set_num_threads(threads // streams)
    pool = ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads // streams,))

    def nll(pair: tuple[Any, Any]) -> float:
        with torch.inference_mode():
            z, targets = torch.as_tensor(logits(pair[0])).flatten(0, 1), torch.from_numpy(pair[1]).flatten()
            # A few rows at a time stay in the cache.
            pieces = zip(z.split(32), targets.split(32), strict=True)
            return sum(
                torch.nn.functional.cross_entropy(a.float(), b, reduction="sum").item() for a, b in pieces
            )

    def score(texts: list[str]) -> tuple[float, int]:
        windows = text.windows(texts)
        return sum(pool.map(nll, batches(windows, batch))), sum(len(row) - 1 for row in windows)

    return score
