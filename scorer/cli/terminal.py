"""Messages and progress, on stderr."""

import json
import logging
import sys
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from ..errors import escape_controls

if TYPE_CHECKING:
    from ..run import Progress

_LOG_SECONDS = 30


def printable(text: str) -> str:
    return "\n".join(map(escape_controls, text.split("\n")))


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps(content, allow_nan=False))


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable(record.getMessage()), file=sys.stderr)


class ProgressBar:
    """A bar on a terminal; elsewhere a plain line now and then."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._logged = self._share = 0.0

    def __call__(self, progress: "Progress") -> None:
        if self._bar is None:
            self._bar = tqdm(total=1, bar_format="{percentage:3.0f}% {bar} {desc}", leave=False, disable=None)
        if not progress.tokens:
            return
        share = self._share = max(progress.share, self._share)  # The estimate of the whole may grow.
        left = progress.seconds_left
        words = f"{progress.tokens:,} tokens, {progress.tokens_per_second:,.0f} tokens/s"
        words += "" if left is None else f", about {tqdm.format_interval(left)} left"
        if not self._bar.disable:
            self._bar.set_description_str(words, refresh=False)
            self._bar.update(share - self._bar.n)
        elif progress.seconds - self._logged >= _LOG_SECONDS:
            self._logged = progress.seconds
            done = "" if left is None else f"{share:.0%}: "
            click.echo(f"[{tqdm.format_interval(progress.seconds)}] {done}{words}", err=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
