"""Failures that a user can mend. The command prints their message and no traceback."""

_LONGEST_CAUSE = 500


class Failure(Exception):
    """The base of all such failures, apart from the exporter's `ModelError`."""


class UsageError(Failure, ValueError):
    """An option has a value that cannot work."""


class InputError(Failure):
    """The inputs cannot be found or read."""


class OutputError(Failure):
    """The output cannot be written without harm to what is there."""


class ClusterError(Failure):
    """The Ray cluster cannot be reached, or cannot do the work."""


class DeviceError(Failure):
    """A device cannot run the model, or gives wrong results."""


class DriftError(Failure):
    """A reduced precision changes the scores of this input by more than is allowed."""


def escape_controls(text: str) -> str:
    """Escapes control characters, so that a file's name or content cannot steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def cause_of(error: BaseException) -> str:
    """Returns a library's error as one line, to go into a sentence of ours.

    A long message loses its middle, because some libraries put the cause first and others last.
    """
    if isinstance(error, MemoryError):
        return "there is too little free memory to go on"
    text = " ".join(str(error).split()).rstrip(".")
    if len(text) > _LONGEST_CAUSE:
        text = f"{text[: _LONGEST_CAUSE // 2]} ... {text[-_LONGEST_CAUSE // 2 :]}"
    return escape_controls(text) or type(error).__name__
