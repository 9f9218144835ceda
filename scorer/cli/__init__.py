"""The `fastppl` command. Heavy modules are imported inside the commands, so that `--help` is quick."""

import logging
import signal
import sys
from types import FrameType

import click

from ..errors import Failure, UsageError
from .bench import bench
from .compare import compare
from .export import export
from .report import report
from .score import score
from .select import select
from .terminal import Messages, printable


class _Stopped(BaseException):
    """Unwinds the job, which saves its finished rows on the way."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="fastppl")
def fastppl() -> None:
    """Cross-entropy, perplexity and bits per byte of text under a causal language model."""


for command in (score, export, bench, report, compare, select):
    fastppl.add_command(command)


def main() -> None:
    log = logging.getLogger("fastppl")
    log.addHandler(Messages())
    log.setLevel(logging.INFO)
    log.propagate = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        fastppl(prog_name="fastppl")
    except _Stopped as stop:
        log.warning(" ".join(["Interrupted.", *getattr(stop, "__notes__", ())]))
        sys.exit(128 + stop.args[0])
    except Exception as error:
        from ..exporter import ModelError

        if not isinstance(error, Failure | ModelError | OSError):
            raise
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _stop(number: int, frame: FrameType | None) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # Schedulers often send more than one.
    raise _Stopped(number)
