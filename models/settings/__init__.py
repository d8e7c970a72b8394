"""What can be set, and the checks that turn typed values into a `Config`. Imports without torch."""
