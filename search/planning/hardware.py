"""What a study's trial ids depend on in the machines that run it."""

from collections.abc import Iterable
from typing import NamedTuple

HALF_PRECISIONS = ("bf16", "fp16", None)
"""The best first. A device that does one natively does those after it."""
USUAL = "usual"
"""For a device that was not asked: a GPU is taken to have bf16, and a CPU no half precision."""


class Hardware(NamedTuple):
    """It decides what `auto` means for `precision` and `feature_precision`."""

    gpu: bool
    half: str | None
    """The half precision that every device which runs the encoder does natively."""
    fp32_features: bool = False
    """Frozen features stay in full precision whatever `half` is."""

    @classmethod
    def of(cls, gpu: bool, half: str | None) -> "Hardware":
        return cls(gpu, ("bf16" if gpu else None) if half == USUAL else half)

    def emulates(self, precision: str) -> bool:
        return precision in HALF_PRECISIONS[: HALF_PRECISIONS.index(self.half)]


def least_half(halves: Iterable[str | None]) -> str | None:
    return max(halves, key=HALF_PRECISIONS.index)
