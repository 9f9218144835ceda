"""Reports and comparisons as one HTML page each, with no script and nothing to fetch."""

from .pages import check_target, comparison_page, report_page

__all__ = ["check_target", "comparison_page", "report_page"]
