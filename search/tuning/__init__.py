"""Optuna, asked in generations, and early stopping."""
