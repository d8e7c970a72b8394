"""The error that this package raises for a mistake in its input."""


class DataError(ValueError):
    """Data cannot be read as asked. The message names the cause."""
