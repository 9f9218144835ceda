"""Reports and comparisons as one HTML page each, with no script and nothing to fetch."""

from .render import check_page_path, report_page, write_comparison_page

__all__ = ["check_page_path", "report_page", "write_comparison_page"]
