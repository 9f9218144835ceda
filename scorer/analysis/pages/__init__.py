"""Reports and comparisons as one HTML page each, with no script and nothing to fetch."""

from .render import check_page_path, write_comparison_page, write_report_page

__all__ = ["check_page_path", "write_comparison_page", "write_report_page"]
