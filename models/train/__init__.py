"""One trial, from rows to scores."""
