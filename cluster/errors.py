"""The errors that this package raises for a mistake in its input."""


class ClusterError(ValueError):
    """A launch file, cluster or storage location cannot be used. The message names the cause."""


class StorageError(ClusterError, OSError):
    """A folder or bucket cannot be read or written."""
