"""Trains trials, several of one shape as one batched model. `running.py` is the way in."""
