"""The same frozen trial on precomputed features: a plain torch loop over the masked-language head."""

import copy
import math
from functools import cache
from pathlib import Path
from typing import Any

import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional

from benchmarks.baselines.job import Job

PRETRAINED_HEAD = "head.pt"
"""In the job's scratch folder."""
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@cache
def pretrained_head(scratch: str) -> nn.Module:
    return torch.load(Path(scratch, PRETRAINED_HEAD), map_location=_DEVICE, weights_only=False)


def prepare(job: Job) -> None:
    pretrained_head(job.scratch)
    job.features()


def run_trial(job: Job, settings: dict[str, Any], seed: int, splits: list[str]) -> dict[str, float]:
    """Trains, and gives the weighted F1 on each of these splits."""
    torch.manual_seed(seed)
    features = {split: torch.from_numpy(own).to(_DEVICE) for split, own in job.features().items()}
    head, x = copy.deepcopy(pretrained_head(job.scratch)), features["train"]
    labels = torch.tensor(job.labels["train"], device=_DEVICE)
    optimizer = torch.optim.AdamW(
        head.parameters(), settings["lr"], weight_decay=settings["weight_decay"], fused=True
    )
    steps = settings["epochs"] * math.ceil(len(x) / settings["batch_size"])
    rising = math.ceil(settings["warmup"] * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / rising, (steps - step) / (steps - rising))
    )
    for _ in range(settings["epochs"]):
        for rows in torch.randperm(len(x), device=_DEVICE).split(settings["batch_size"]):
            functional.cross_entropy(head(x[rows]), labels[rows]).backward()
            nn.utils.clip_grad_norm_(head.parameters(), settings["max_grad_norm"])
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    with torch.no_grad():
        return {
            split: float(
                f1_score(job.labels[split], head(features[split]).argmax(1).cpu(), average="weighted")
            )
            for split in splits
        }
