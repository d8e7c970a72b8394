"""A file for each tracker of `declared.py`, whose `Log` is made from the output and the study's name."""
