"""Files to Arrow batches of documents."""

from .corpus import Corpus, FileFailure
from .formats import is_compressed
from .inputs import Input, find_inputs
from .records import DOCUMENTS, Reading
from .survey import survey

__all__ = ["DOCUMENTS", "Corpus", "FileFailure", "Input", "Reading", "find_inputs", "is_compressed", "survey"]
