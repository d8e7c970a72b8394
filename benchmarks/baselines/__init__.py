"""The scripts that a careful user would write without episweep."""
