"""Asks a host again until it answers, or until waiting is of no more use."""

import logging
import math
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import tenacity

from ..cancellation import sleep
from .faults import Fault, RequestFailed, fault_of
from .urls import host_of

T = TypeVar("T")

OUTAGE_SECONDS = 30 * 60.0  # The wait for a host that has served a request before.
BUSY_START_SECONDS = 60.0  # The wait for a host whose first answers are errors, such as 503.
SILENT_START_SECONDS = 10.0  # The wait for a host that has never answered, and may be mistyped.
GRACE_SECONDS = (
    120.0  # For so long after the wait, further files are still tried: the fault may be one file's.
)
REST_SECONDS = 60.0  # After that, the host is tried only this often.
QUIET_SECONDS = 2.0  # A shorter wait is not worth a line.
FIRST_PAUSE_SECONDS = 0.03
LONGEST_PAUSE_SECONDS = 15.0

_LEAST_ATTEMPTS = 3
_REMINDER_SECONDS = 60

log = logging.getLogger("fastppl")


class Host:
    """All requests to one host share its outage, so that many files do not each wait for the full time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._report_lock = threading.Lock()
        self._has_served = False
        self._failing_since = math.inf
        self._reported_at = -math.inf
        self._resting_until = -math.inf
        self._last_failure: tuple[str, Fault] | None = None

    def forget_outage(self) -> None:
        """A new run in the same process waits afresh."""
        self._failing_since = math.inf
        self._resting_until = -math.inf

    def request(self, attempt: Callable[[], T], url: str) -> T:
        """The result of the first attempt that succeeds. Raises RequestFailed, chained to no other error."""
        if self._last_failure and time.monotonic() < self._resting_until:
            raise RequestFailed(*self._last_failure)
        first_failed_at = math.inf
        refusals = 0  # in a row

        def fault_in(state: tenacity.RetryCallState) -> Fault:
            assert state.outcome
            return fault_of(state.outcome.exception() or Exception(), url)

        def seconds_left(fault: Fault) -> float:
            return self._patience(fault) - (time.monotonic() - min(first_failed_at, self._failing_since))

        def note_failure(state: tenacity.RetryCallState) -> None:
            nonlocal first_failed_at, refusals
            first_failed_at = min(first_failed_at, time.monotonic())
            fault = fault_in(state)
            refusals = refusals + 1 if fault.lasting else 0
            if not fault.lasting:
                self._failing_since = min(self._failing_since, time.monotonic())
                if (state.seconds_since_start or 0) >= QUIET_SECONDS:
                    self._report_waiting(fault, seconds_left(fault))

        def is_hopeless(state: tenacity.RetryCallState) -> bool:
            fault = fault_in(state)
            if fault.lasting:
                return refusals >= _LEAST_ATTEMPTS
            return seconds_left(fault) <= 0 and state.attempt_number >= _LEAST_ATTEMPTS

        def pause(state: tenacity.RetryCallState) -> float:
            seconds = tenacity.wait_random_exponential(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)(state)
            return min(seconds, max(seconds_left(fault_in(state)), FIRST_PAUSE_SECONDS))

        def give_up(state: tenacity.RetryCallState) -> None:
            fault = fault_in(state)
            if fault.lasting:
                raise RequestFailed(fault.cause, fault)
            self._last_failure = (
                f"{fault.cause}, and waiting did not help. The same command tries again",
                fault,
            )
            if seconds_left(fault) <= -GRACE_SECONDS:
                self._resting_until = time.monotonic() + REST_SECONDS
            raise RequestFailed(*self._last_failure)

        result = tenacity.Retrying(
            after=note_failure,
            stop=is_hopeless,
            wait=pause,
            sleep=sleep,
            retry=tenacity.retry_if_exception_type(Exception),
            retry_error_callback=give_up,
        )(attempt)
        self._has_served = True
        self.forget_outage()
        if first_failed_at < math.inf:
            self._report_recovery()
        return result

    def _patience(self, fault: Fault) -> float:
        if self._has_served:
            return OUTAGE_SECONDS
        return BUSY_START_SECONDS if fault.answered else SILENT_START_SECONDS

    def _report_waiting(self, fault: Fault, seconds_left: float) -> None:
        with self._report_lock:
            if seconds_left > 0 and time.monotonic() - self._reported_at >= _REMINDER_SECONDS:
                self._reported_at = time.monotonic()
                log.warning("Waiting up to %s for %s: %s.", _duration(seconds_left), self._name, fault.cause)

    def _report_recovery(self) -> None:
        with self._report_lock:
            if self._reported_at > -math.inf:
                self._reported_at = -math.inf
                log.info("%s answers again.", self._name)


def host_at(url: str) -> Host:
    return _host_named(host_of(url))


_host_named = cache(Host)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else f"{seconds:.0f} seconds"
