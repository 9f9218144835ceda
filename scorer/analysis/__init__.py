"""Questions to run folders. No model is loaded, and no run is held in memory."""

from .compare import Comparison, compare
from .report import Report, report
from .run import Run
from .select import Band, Selection, select

__all__ = ["Band", "Comparison", "Report", "Run", "Selection", "compare", "report", "select"]
