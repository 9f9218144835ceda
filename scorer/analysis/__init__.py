"""What `report`, `compare` and `select` do with run folders. They load no model, and no run into memory."""

from .compare import Comparison, compare
from .report import Report, report
from .run import Run
from .select import Band, Selection, select

__all__ = ["Band", "Comparison", "Report", "Run", "Selection", "compare", "report", "select"]
