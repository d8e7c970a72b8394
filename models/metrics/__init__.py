"""Scores and geometry figures."""
