"""Failures that a user can mend. The command prints their message and no traceback."""

from numbers import Integral


class Failure(Exception):
    """The base of them all, but for the exporter's ModelError."""


class UsageError(Failure, ValueError):
    """An option has a value that cannot work."""


class InputError(Failure):
    """The inputs cannot be found or read."""


class OutputError(Failure):
    """The output cannot be written without harm to what is there."""


class ClusterError(Failure):
    """The Ray cluster cannot be reached, or cannot do the work."""


class DeviceError(Failure):
    """A GPU cannot start, or cannot do the work rightly."""


class DriftError(Failure):
    """A reduced precision changes the scores of this input by more than is allowed."""


def positive(option: str, value: object) -> int | None:
    """An option's value as a plain int, or None if it was not given."""
    if value is None:
        return None
    if not isinstance(value, Integral) or int(value) < 1:
        raise UsageError(f"{option} is {value}; it must be a whole number, 1 or more.")
    return int(value)


def escape_controls(text: str) -> str:
    """Escapes control characters, so that a file's name or content cannot steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
