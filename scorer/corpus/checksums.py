"""What tells whether a file still holds the texts that were scored."""

import zlib
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def marks(documents: pa.RecordBatch) -> NDArray[np.uint64]:
    """A checksum of each row's number and text. Their sum does not depend on the order."""
    texts = documents["text"].fill_null("")
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1].tolist()
    content = memoryview(data or b"")
    sums = np.array([zlib.crc32(content[start:end]) for start, end in pairwise(ends)], np.uint64)
    rows = documents["row"].to_numpy().astype(np.uint64)
    mixed = (sums << 32 | 1) * (2 * rows + 1)
    return np.asarray((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9)
