"""The studies that are simulated, each with its true gap."""

from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.verdicts import reader
from search.onboarding import recipe

MARGIN, SHOTS, PLAIN_SEEDS = recipe.MARGIN, 50, 30
_SIMILAR = 5
"""A rival that reads so many of the 8 words differs from the baseline on one row in seven."""


@dataclass(frozen=True)
class Case:
    kind: str
    rows: int
    rivals: int
    decides: bool
    gap: float = 0.0
    """The rivals' true accuracy, less the baseline's."""
    shots: int | str = SHOTS
    baseline: dict[str, Any] = field(default_factory=dict)
    rival: dict[str, Any] = field(default_factory=dict)
    has_own_views: bool = False

    def study(self, file: Path, seed: int) -> dict[str, Any]:
        """With `decide`, it has the margin, the repeats and the seeds that `init` writes."""
        variants = {"baseline": self.baseline}
        for number in range(1, self.rivals + 1):
            variants[f"rival{number}"] = self.rival | {"view": number * self.has_own_views}
            variants[f"rival{number}"]["salt"] = reader.VIEWS * seed + number
        return {
            "data": {"file": str(file)},
            "fixed": {"method": f"{reader.__file__}:Reader", "shots": self.shots},
            "variants": variants,
            "metric": "weighted_f1" if self.kind == "equal" else "accuracy",
            "seeds": recipe.SEEDS if self.decides else PLAIN_SEEDS,
            "decide": {"margin": MARGIN, "most": recipe.MOST_REPEATS} if self.decides else None,
            "keep_models": False,
        }

    def is_false(self, verdict: str) -> bool:
        is_true = {"better": self.gap > 0, "worse": self.gap < 0, "equivalent": abs(self.gap) < MARGIN}
        return not is_true.get(verdict, True)


@cache
def _accuracy(words: int) -> float:
    """Of a model that reads so many words of every text, on fresh rows and over fresh shots."""
    found = []
    for seed in range(200):
        model = reader.Reader(skims=1, skimmed_words=words)
        model.fit(*reader.draw(2 * SHOTS, 10**6 + seed))
        texts, labels = reader.draw(5000, 2 * 10**6 + seed)
        found.append((model.predict_proba(texts).argmax(axis=1) == labels).mean())
    return float(np.mean(found))


def _behind_by(gap: float, words: int) -> dict[str, Any]:
    """Accuracy is linear in the share of the texts that are skimmed."""
    return {"skims": gap / (_accuracy(reader.WORDS) - _accuracy(words)), "skimmed_words": words}


def cases() -> list[Case]:
    ways = list(product((1, 8), (True, False)))
    lost = 0.1 * (_accuracy(reader.WORDS) - 0.5)
    fragile, skimming = {"collapse": 0.1}, _behind_by(0.03, 0)
    found = [
        Case("equal", rows, *way, shots=shots, has_own_views=True)
        for rows, shots, way in product((300, 1400, 20_000), (SHOTS, "all"), ways)
    ]
    for rows, way in product((1400, 20_000), ways):
        at_margin = {"rival": _behind_by(MARGIN, _SIMILAR), "has_own_views": way[0] > 1}
        found += [
            Case("at the margin", rows, *way, -MARGIN, **at_margin),
            Case("collapses", rows, *way, -lost, rival=fragile),
            Case("collapses, level", rows, *way, baseline=_behind_by(lost, _SIMILAR), rival=fragile),
            Case("skewed", rows, *way, baseline=skimming, rival=skimming | {"skewed": True}),
        ]
    found += [Case("gap of 0.05", 1400, *way, -0.05, rival=_behind_by(0.05, _SIMILAR)) for way in ways]
    return found + [
        Case("gap of 0.3", rows, rivals, True, -0.3, rival=_behind_by(0.3, 0), has_own_views=True)
        for rows, rivals in product((300, 1400), (1, 8))
    ]
