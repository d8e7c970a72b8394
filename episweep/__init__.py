"""episweep."""
