"""Logistic regression on precomputed features, with scikit-learn."""

from typing import Any

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.baselines.job import Job


def prepare(job: Job) -> None:
    job.features()


def run_trial(job: Job, settings: dict[str, Any], seed: int, splits: list[str]) -> dict[str, float]:
    """Fits, and gives the weighted F1 on each of these splits."""
    features = job.features()
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1 / settings["penalty"], max_iter=500))
    model.fit(features["train"], job.labels["train"])
    return {
        split: float(f1_score(job.labels[split], model.predict(features[split]), average="weighted"))
        for split in splits
    }
