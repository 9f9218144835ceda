"""The one error that the exporter raises on purpose."""


class ModelError(Exception):
    """A model cannot be found, exported or run. The message says what to do."""
