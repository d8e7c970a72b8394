"""Putting a study's winner to use. Nothing here starts Ray."""

from search.serving.exporting import Exported, export
from search.serving.predicting import predict, rank

__all__ = ["Exported", "export", "predict", "rank"]
