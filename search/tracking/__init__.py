"""Handing each ended trial to `on_record`, and to TensorBoard, MLflow or Weights & Biases."""

from search.tracking.record import Tracker, TrialRecord

__all__ = ["Tracker", "TrialRecord"]
