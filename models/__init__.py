"""Encoders, prompts, heads, losses, training, metrics and saved models."""

from models.errors import ModelError
from models.metrics.declared import METRICS, SCORES, Metric

__all__ = ["METRICS", "SCORES", "Metric", "ModelError"]
