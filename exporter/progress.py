"""Shows how far a long step has come: as a bar on a terminal, and elsewhere as a line now and then.

The lines are INFO messages of the logger `fastppl`. A notebook counts as a terminal.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_QUIET_SECONDS = 2  # A step that is over sooner shows nothing.
_LINE_SECONDS = 10
_TICK_SECONDS = 0.5

log = logging.getLogger("fastppl")


def has_terminal() -> bool:
    """Tells whether a person is likely to see a bar on stderr."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def show_count(items: Sequence[Item], activity: str, unit: str) -> Iterator[Item]:
    """Yields the items, and shows how many of them are done."""
    done = 0
    with _showing(lambda: f"{activity}: {done:,} of {len(items):,} {unit}", lambda: done / len(items)):
        for item in items:
            yield item
            done += 1


def show_elapsed(activity: str) -> AbstractContextManager[None]:
    """Returns a context that shows the time which a step of unknown length has taken."""
    return _showing(lambda: activity, None)


@contextmanager
def _showing(label: Callable[[], str], share: Callable[[], float] | None) -> Iterator[None]:
    finished = threading.Event()
    started = time.monotonic()

    def show() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        layout = "{percentage:3.0f}% {bar} {desc}" if share else "{desc}"
        with tqdm(total=1, desc=label(), bar_format=layout, leave=False, disable=not has_terminal()) as bar:
            while not finished.is_set():
                line = f"{label()} [{tqdm.format_interval(time.monotonic() - started)}]"
                if bar.disable:
                    log.info("%s", line)
                else:
                    bar.n = share() if share else 0
                    bar.set_description_str(line)
                finished.wait(_LINE_SECONDS if bar.disable else _TICK_SECONDS)

    thread = threading.Thread(target=show, name="fastppl-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
