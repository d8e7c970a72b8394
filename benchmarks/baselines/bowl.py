"""A function that returns at once, which both sides tune."""

from math import log10


def train(config: dict[str, float]) -> dict[str, float]:
    return {"loss": (log10(config["lr"]) + 3) ** 2 + (log10(config["weight_decay"]) + 2) ** 2}
