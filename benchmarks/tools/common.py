"""The `document` protocol for the peers, written apart from fastppl's own so that it checks it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Score = Callable[[list[str]], tuple[float, int]]
Window = list[int]  # It holds the start token, and then the targets.


def layouts(threads: int) -> list[dict[str, int]]:
    """Returns streams of one thread with small and large batches, and one stream of all the threads."""
    pairs = (threads, 256), (threads, 1024), (1, 512)
    return [{"streams": streams, "batch": batch} for streams, batch in pairs]


class Text:
    """A model's tokenizer, and the length of its windows."""

    def __init__(self, model: str, window: int) -> None:
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        local = Path(model) / "tokenizer.json"
        path = str(local) if local.exists() else hf_hub_download(model, "tokenizer.json")
        self.tokenizer = Tokenizer.from_file(path)
        self.tokenizer.encode_special_tokens = True
        self._start = self.tokenizer.token_to_id("<|endoftext|>")
        self._window = window

    def windows(self, texts: list[str]) -> list[Window]:
        """Tokenizes the texts, and returns their windows with the longest first."""
        documents = [encoded.ids for encoded in self.tokenizer.encode_batch(texts, add_special_tokens=False)]
        windows = [
            [self._start, *ids[first : first + self._window]]
            for ids in documents
            for first in range(0, len(ids), self._window)
        ]
        return sorted(windows, key=len, reverse=True)


def batches(windows: list[Window], budget: int) -> Iterator[tuple[Any, Any]]:
    """Yields inputs and targets. Padding is on the right, at most a tenth of a row, with targets of -100."""
    while windows:
        length = len(windows[0]) - 1
        rows = [row for row in windows[: max(budget // length, 1)] if len(row) - 1 >= 0.9 * length]
        windows = windows[len(rows) :]
        inputs = np.zeros((len(rows), length), np.int64)
        targets = np.full((len(rows), length), -100)
        for index, row in enumerate(rows):
            inputs[index, : len(row) - 1] = row[:-1]
            targets[index, : len(row) - 1] = row[1:]
        yield inputs, targets


def from_logits(text: Text, logits: Callable[[Any], Any], threads: int, streams: int, batch: int) -> Score:
    """Scores with a tool that returns logits. PyTorch reduces them, several times faster than numpy."""
    import torch

    torch.set_num_threads(threads // streams)
    pool = ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads // streams,))

    def nll(pair: tuple[Any, Any]) -> float:
        with torch.inference_mode():
            all_logits = torch.as_tensor(logits(pair[0])).flatten(0, 1)
            all_targets = torch.from_numpy(pair[1]).flatten()
            # A few rows at a time stay in the cache.
            return sum(
                torch.nn.functional.cross_entropy(rows.float(), targets, reduction="sum").item()
                for rows, targets in zip(all_logits.split(32), all_targets.split(32), strict=True)
            )

    def score(texts: list[str]) -> tuple[float, int]:
        windows = text.windows(texts)
        return sum(pool.map(nll, batches(windows, batch))), sum(len(row) - 1 for row in windows)

    return score
