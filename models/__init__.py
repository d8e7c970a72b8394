"""Encoders, prompts, heads, losses, training, metrics and saved models."""
