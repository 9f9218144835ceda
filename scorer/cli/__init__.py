"""The `fastppl` command. Heavy modules are imported inside the commands, so that `--help` is quick."""

import io
import logging
import signal
import sys
from collections import Counter
from types import FrameType

import click

from ..errors import Failure, UsageError
from .bench import bench
from .cache import cache
from .compare import compare
from .export import export
from .report import report
from .score import score
from .select import select
from .status import status
from .terminal import MessageHandler, printable


class _Stopped(BaseException):
    """Unwinds the job, which saves its finished rows on the way."""


class _Commands(click.Group):
    """Refuses an option of one value that is given twice, where click would keep the last in silence."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            context = click.Context(command, parent=ctx, info_name=name)
            _, _, given = command.make_parser(context).parse_args(list(arguments))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                    message = f"{option.opts[-1]} is given {count} times, and takes one value. Give it once."
                    raise click.UsageError(message, context)
        return name, command, arguments


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="fastppl")
def fastppl() -> None:
    """Measure the cross-entropy, perplexity and bits per byte of text under a causal language model.

    \b
        fastppl score openai-community/gpt2 corpus.jsonl -o run
        fastppl report run

    `fastppl COMMAND --help` describes a command and its options.
    """


for command in (score, status, export, cache, bench, report, compare, select):
    fastppl.add_command(command)


def main() -> None:
    """Runs the command, and turns a signal or a failure into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows is in a code page that lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("fastppl")
    log.addHandler(MessageHandler())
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
    for ignored in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ignored, signal.SIG_IGN)  # Schedulers often send more than one.
    raise _Stopped(number)
