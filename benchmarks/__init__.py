"""Measurements of episweep against its targets. `python -m benchmarks --help` lists them."""
