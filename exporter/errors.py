class ModelError(Exception):
    """A model cannot be found, exported or run. The message says what to do."""
