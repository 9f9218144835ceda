"""Tells why a request failed, whichever library made it, and repeats it for as long as waiting may help."""

import ftplib
import json
import logging
import math
import threading
import time
from collections.abc import Callable
from functools import cache
from http.client import responses
from typing import Any, NamedTuple, TypeVar

import tenacity

from ....errors import InputError, cause_of
from ...io.cancellation import sleep
from ...io.errors import UnreadableError
from ..urls import redacted, without_secrets

T = TypeVar("T")

OUTAGE_SECONDS = 30 * 60.0  # This is the wait for a host that has served a request before.
BUSY_START_SECONDS = 60.0  # This is the wait for a host whose first answers are errors, such as 503.
SILENT_START_SECONDS = 10.0  # This is the wait for a host that has never answered, and may be mistyped.
GRACE_SECONDS = 120.0  # Further files are tried for so much longer, since the fault may be one file's.
REST_SECONDS = 60.0  # After that, the host is tried only this often.
QUIET_SECONDS = 2.0  # A shorter wait is not worth a warning.
FIRST_PAUSE_SECONDS = 0.03
LONGEST_PAUSE_SECONDS = 15.0

_FEWEST_ATTEMPTS = 3
_REMINDER_SECONDS = 60
_TRANSIENT_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_PATH_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError, ftplib.error_perm)
# An invalid certificate is a ValueError.
_PERMANENT_ERRORS = (*_PATH_ERRORS, ImportError, NotImplementedError, TypeError, ValueError)

log = logging.getLogger("fastppl")


class StatusError(Exception):
    """The server answered with a status that means failure."""

    def __init__(self, status: int, explanation: str = "") -> None:
        super().__init__(explanation)
        self.status = status


class BadReplyError(Exception):
    """The server answered, but not with the bytes that were asked for."""


class ReplacedError(Exception):
    """The file is no longer the version that was listed."""


class RequestFailedError(UnreadableError, InputError):
    """A request has been given up. That is no damage to the file: a later run asks again."""

    def __init__(self, message: str, is_missing: bool = False) -> None:
        super().__init__(message)
        self.is_missing = is_missing


class _Fault(NamedTuple):
    cause: str  # Messages show this, so it has none of the URL's secrets.
    is_permanent: bool  # Waiting will not mend it.
    is_answer: bool = True  # There is a server at the address.
    is_missing: bool = False


_Failures = list[tuple[float, _Fault]]  # These are the failed attempts at one request, each with its time.


class Host:
    """A server. All requests to it share its outage, so that many files do not each wait the full time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_served = False
        self._failing_since = math.inf
        self._resting_until = -math.inf  # Until then, each request fails at once, as the last one did.
        self._last_failure = ("", False)
        self._report_lock = threading.Lock()
        self._reported_at = -math.inf

    def forget_outage(self) -> None:
        """Makes the next failure wait afresh, as a new run in the same process should."""
        self._failing_since = math.inf
        self._resting_until = -math.inf

    def request(self, attempt: Callable[[], T], url: str) -> T:
        """Returns the first result of `attempt`. Raises RequestFailedError, chained to no other error."""
        start = time.monotonic()
        if start < self._resting_until:
            raise RequestFailedError(*self._last_failure)
        failures: _Failures = []

        def try_once() -> T:
            try:
                return attempt()
            except Exception as error:
                failures.append((time.monotonic(), _classify(error, url)))
            self._give_up_or_warn(failures, start)
            raise tenacity.TryAgain

        def pause(state: tenacity.RetryCallState) -> float:
            back_off = tenacity.wait_random_exponential(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            return min(back_off(state), max(self._seconds_left(failures), FIRST_PAUSE_SECONDS))

        result = tenacity.Retrying(sleep=sleep, wait=pause, retry=tenacity.retry_never)(try_once)
        self._has_served = True
        self.forget_outage()
        with self._report_lock:
            if failures and self._reported_at > -math.inf:
                self._reported_at = -math.inf
                log.info("%s answers again.", self._name)
        return result

    def _give_up_or_warn(self, failures: _Failures, start: float) -> None:
        now, fault = failures[-1]
        has_tried_enough = len(failures) >= _FEWEST_ATTEMPTS
        if fault.is_permanent:
            if has_tried_enough and all(recent.is_permanent for _, recent in failures[-_FEWEST_ATTEMPTS:]):
                raise RequestFailedError(fault.cause, fault.is_missing)
            return
        self._failing_since = min(self._failing_since, now)
        left = self._seconds_left(failures)
        if left <= 0 and has_tried_enough:
            message = f"{fault.cause}, and waiting did not help. The same command tries again"
            if left <= -GRACE_SECONDS:
                self._last_failure = (message, fault.is_missing)
                self._resting_until = now + REST_SECONDS
            raise RequestFailedError(message, fault.is_missing)
        with self._report_lock:
            if left > 0 and now - start >= QUIET_SECONDS and now - self._reported_at >= _REMINDER_SECONDS:
                self._reported_at = now
                duration = f"{left / 60:.0f} minutes" if left > 90 else f"{left:.0f} seconds"
                log.warning("Waiting up to %s for %s: %s.", duration, self._name, fault.cause)

    def _seconds_left(self, failures: _Failures) -> float:
        first_failure, _ = failures[0]
        _, fault = failures[-1]
        at_start = BUSY_START_SECONDS if fault.is_answer else SILENT_START_SECONDS
        patience = OUTAGE_SECONDS if self._has_served else at_start
        return min(first_failure, self._failing_since) + patience - time.monotonic()


_host_named = cache(Host)


def host_of(url: str) -> Host:
    """Returns the one `Host` that all URLs of this protocol and address share."""
    return _host_named("/".join(without_secrets(url).split("/")[:3]))


def _classify(error: BaseException, url: str) -> _Fault:
    """Counts an unknown error as transient, since each file system has error classes of its own."""
    status = _status_of(error)
    if isinstance(error, ReplacedError) or status == 412:  # That status is for a failed precondition.
        return _Fault("it has been replaced since the run began", is_permanent=True)
    is_missing = isinstance(error, FileNotFoundError) or status == 404
    detail = cause_of(Exception(redacted(str(error), url) or type(error).__name__))
    if status:
        cause = f"the server answered {status} {responses.get(status, '')}".rstrip()
        if str(error):
            cause += f" ({detail})"
        return _Fault(cause, is_permanent=status not in _TRANSIENT_STATUSES, is_missing=is_missing)
    if is_missing:
        return _Fault("it is not there", is_permanent=True, is_missing=True)
    if isinstance(error, TimeoutError):
        return _Fault("the server did not answer in time", is_permanent=False, is_answer=False)
    if isinstance(error, BadReplyError | json.JSONDecodeError):  # The second is a page in place of a listing.
        return _Fault(detail, is_permanent=False)
    return _Fault(detail, is_permanent=isinstance(error, _PERMANENT_ERRORS), is_answer=False)


def _status_of(error: BaseException) -> int | None:
    """Finds the HTTP status in an error or its causes, where aiohttp, gcsfs, httpx or botocore keeps it."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif response is not None:
        status = getattr(response, "status_code", None)
    else:
        status = getattr(error, "status", None) or vars(error).get("code")
    if isinstance(status, int) and 400 <= status < 600:
        return status
    return None if error.__cause__ is None else _status_of(error.__cause__)
