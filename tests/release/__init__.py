"""Outputs and models of earlier releases. `make.py` says how the files in `pinned/` came about."""
