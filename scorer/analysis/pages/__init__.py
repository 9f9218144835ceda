"""Reports and comparisons as HTML, for a page or a notebook, with no script and nothing to fetch."""

from .excerpts import read_excerpts
from .templates import Estimate, check_page_path, render, shown_groups, write_page

__all__ = ["Estimate", "check_page_path", "read_excerpts", "render", "shown_groups", "write_page"]
