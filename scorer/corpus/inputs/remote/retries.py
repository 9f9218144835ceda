"""Asks a host again until it answers, or until waiting is of no more use."""

import logging
import math
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import NoReturn, TypeVar

import tenacity

from ...io.cancellation import sleep
from .faults import Fault, RequestFailed, fault_of
from .urls import host_of

T = TypeVar("T")

OUTAGE_SECONDS = 30 * 60.0  # The wait for a host that has served a request before.
BUSY_START_SECONDS = 60.0  # The wait for a host whose first answers are errors, such as 503.
SILENT_START_SECONDS = 10.0  # The wait for a host that has never answered, and may be mistyped.
GRACE_SECONDS = 120.0  # Further files are tried for so much longer, since the fault may be one file's.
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
        failures = _Failures(self, url)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Exception),
            after=failures.add,
            stop=failures.are_final,
            wait=failures.pause,
            sleep=sleep,
            retry_error_callback=failures.give_up,
        )
        result = retrying(attempt)
        self._has_served = True
        self.forget_outage()
        if failures.count:
            self._report_recovery()
        return result

    def seconds_left(self, fault: Fault, since: float) -> float:
        """Of the wait for a request that first failed at the time `since`."""
        patience = BUSY_START_SECONDS if fault.answered else SILENT_START_SECONDS
        if self._has_served:
            patience = OUTAGE_SECONDS
        return min(since, self._failing_since) + patience - time.monotonic()

    def note_fault(self) -> None:
        self._failing_since = min(self._failing_since, time.monotonic())

    def rest(self, failure: RequestFailed) -> None:
        """For a while, each request fails at once in this way."""
        self._last_failure = str(failure), failure.fault
        self._resting_until = time.monotonic() + REST_SECONDS

    def report_waiting(self, fault: Fault, seconds_left: float) -> None:
        with self._report_lock:
            if seconds_left > 0 and time.monotonic() - self._reported_at >= _REMINDER_SECONDS:
                self._reported_at = time.monotonic()
                log.warning("Waiting up to %s for %s: %s.", _duration(seconds_left), self._name, fault.cause)

    def _report_recovery(self) -> None:
        with self._report_lock:
            if self._reported_at > -math.inf:
                self._reported_at = -math.inf
                log.info("%s answers again.", self._name)


class _Failures:
    """The failed attempts at one request. Its methods are tenacity's callbacks."""

    def __init__(self, host: Host, url: str) -> None:
        self.count = 0
        self._host = host
        self._url = url
        self._refusals_in_a_row = 0
        self._since = math.inf

    def add(self, state: tenacity.RetryCallState) -> None:
        assert state.outcome
        self._fault = fault_of(state.outcome.exception() or Exception(), self._url)
        self._since = min(self._since, time.monotonic())
        self.count += 1
        if self._fault.lasting:
            self._refusals_in_a_row += 1
            return
        self._refusals_in_a_row = 0
        self._host.note_fault()
        if (state.seconds_since_start or 0) >= QUIET_SECONDS:
            self._host.report_waiting(self._fault, self._seconds_left())

    def are_final(self, state: tenacity.RetryCallState) -> bool:
        if self._fault.lasting:
            return self._refusals_in_a_row >= _LEAST_ATTEMPTS
        return self._seconds_left() <= 0 and self.count >= _LEAST_ATTEMPTS

    def pause(self, state: tenacity.RetryCallState) -> float:
        back_off = tenacity.wait_random_exponential(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        return min(back_off(state), max(self._seconds_left(), FIRST_PAUSE_SECONDS))

    def give_up(self, state: tenacity.RetryCallState) -> NoReturn:
        fault = self._fault
        if fault.lasting:
            raise RequestFailed(fault.cause, fault)
        failure = RequestFailed(
            f"{fault.cause}, and waiting did not help. The same command tries again", fault
        )
        if self._seconds_left() <= -GRACE_SECONDS:
            self._host.rest(failure)
        raise failure

    def _seconds_left(self) -> float:
        return self._host.seconds_left(self._fault, self._since)


def host_at(url: str) -> Host:
    return _host_named(host_of(url))


_host_named = cache(Host)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else f"{seconds:.0f} seconds"
