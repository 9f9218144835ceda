"""Failures that a user can mend. The command prints their message and no traceback."""


class UsageError(ValueError):
    """An option has a value that cannot work."""


class InputError(Exception):
    """The inputs cannot be found or read."""


class OutputError(Exception):
    """The output cannot be written without harm to what is there."""


class DriftError(Exception):
    """A reduced precision changes the scores of this input by more than is allowed."""
