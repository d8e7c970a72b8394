"""The errors that this package raises."""

from cluster.errors import StorageError


class StudyError(ValueError):
    """A study, an option or an output folder cannot be used. The message names the cause."""


class DamagedFileError(StudyError):
    """A file of the output is empty, cut short or overwritten."""


class OutputLostError(StorageError):
    """The output is no longer this run's to write to. It is an OSError, and stops a run as those do."""
