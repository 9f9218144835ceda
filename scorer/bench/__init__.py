"""`fastppl bench`: times each precision and thread count, and estimates the hours for an input."""

from .timing import Bench, Timing, time_settings

__all__ = ["Bench", "Timing", "time_settings"]
