"""Trained models as self-contained folders."""
