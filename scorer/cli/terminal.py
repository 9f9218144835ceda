"""Messages and progress, on stderr."""

import json
import logging
import sys
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from ..errors import escape_controls

if TYPE_CHECKING:
    from ..run.progress import Progress

_LOG_SECONDS = 30


def printable(text: str) -> str:
    """Escapes every control character but the line feed, so that a user's text cannot steer the terminal."""
    return "\n".join(map(escape_controls, text.split("\n")))


def print_json(content: dict[str, Any]) -> None:
    """Prints one JSON object on stdout."""
    click.echo(json.dumps(content, allow_nan=False))


class MessageHandler(logging.Handler):
    """Writes log messages to stderr without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Writes one message."""
        tqdm.write(printable(record.getMessage()), file=sys.stderr)


class ProgressBar:
    """Shows a job's progress as a bar on a terminal, and elsewhere as a plain line now and then."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._logged_at = 0.0
        self._share = 0.0

    def __call__(self, progress: "Progress") -> None:
        if self._bar is None:
            self._bar = tqdm(total=1, bar_format="{percentage:3.0f}% {bar} {desc}", leave=False, disable=None)
        if not progress.tokens:
            return
        self._share = max(progress.share, self._share)  # The estimate of the whole may grow.
        left = progress.seconds_left
        text = f"{progress.tokens:,} tokens, {progress.tokens_per_second:,.0f} tokens/s"
        text += "" if left is None else f", about {tqdm.format_interval(left)} left"
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(self._share - self._bar.n)
        elif progress.seconds - self._logged_at >= _LOG_SECONDS:
            self._logged_at = progress.seconds
            done = "" if left is None else f"{self._share:.0%}: "
            click.echo(f"[{tqdm.format_interval(progress.seconds)}] {done}{text}", err=True)

    def close(self) -> None:
        """Removes the bar."""
        if self._bar is not None:
            self._bar.close()
