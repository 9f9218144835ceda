"""The bar that `Scorer.score` shows."""

from collections.abc import Sized

import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

_LAYOUT = "{percentage:3.0f}% {bar} {n:,.0f} of {total:,} texts [{elapsed}<{remaining}{postfix}]"
_OPEN_LAYOUT = "{n:,.0f} texts [{elapsed}{postfix}]"


class TextsBar:
    """Shows how many of some texts are done. Batches hold parts of texts, so that is reckoned from bytes."""

    def __init__(self, texts: object, is_shown: bool) -> None:
        total = len(texts) if isinstance(texts, Sized) else None
        self._bar = (
            tqdm(total=total, bar_format=_LAYOUT if total else _OPEN_LAYOUT, smoothing=0)
            if is_shown
            else None
        )
        self._texts_read = 0
        self._bytes_read = 0
        self._bytes_scored = 0.0
        self._tokens = 0

    def count_documents(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        """Notes documents on their way to the engine, and returns them."""
        self._texts_read += len(documents)
        self._bytes_read += pc.sum(pc.binary_length(documents["text"]), min_count=0).as_py()
        return documents

    def count_batch(self, tokens: int, text_bytes: float) -> None:
        """Notes a batch that has been scored."""
        self._tokens += tokens
        self._bytes_scored += text_bytes
        if self._bar is not None:
            # A protocol that joins the texts reads them all as one.
            texts = self._bar.total if self._texts_read == 1 and self._bar.total else self._texts_read
            self._bar.set_postfix_str(f"{self._tokens:,} tokens", refresh=False)
            self._bar.update(
                max(texts * min(self._bytes_scored / max(self._bytes_read, 1), 1) - self._bar.n, 0)
            )

    def finish(self) -> None:
        """Notes that all is done, also the texts that had nothing to score."""
        self.count_batch(0, self._bytes_read + 1)

    def close(self) -> None:
        """Leaves the bar as it stands."""
        if self._bar is not None:
            self._bar.close()
