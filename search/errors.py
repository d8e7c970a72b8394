"""The error that this package raises for a mistake in its input."""


class StudyError(ValueError):
    """A study, an option or an output folder cannot be used. The message names the cause."""
