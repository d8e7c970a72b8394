"""The error that this package raises for a mistake in its input."""


class ModelError(ValueError):
    """A setting, method, encoder or saved model cannot be used. The message names the cause."""


class DivergedError(ArithmeticError):
    """A loss or a score of a trial is not a finite number."""
