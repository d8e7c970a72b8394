"""Whether `decide` keeps its promises: by simulation, and on real twins.

python -m benchmarks.deciding simulate
python -m benchmarks.deciding twins --data DIR --out FOLDER
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import search
from search.deciding.rule import Rule, half_width, verdict
from search.store.manifest import Decide

GAPS = (0, 0, 0.5, 1, 1, 2, 2, 4)
MOST = 40
_CANDIDATES = 6
_ROWS = 10**9


@dataclass(frozen=True)
class Simulated:
    verdicts: NDArray[np.str_]
    """[studies, rivals]"""
    cost: float
    """The trials that ran, as a share of those of `MOST` repeats in every cell."""

    def any_of(self, *verdicts: str) -> float:
        """The share of the studies."""
        return float(np.isin(self.verdicts, verdicts).any(axis=1).mean())

    def share(self, *verdicts: str) -> float:
        """Of the comparisons."""
        return float(np.isin(self.verdicts, verdicts).mean())


def tuning_luck(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """What a tuning's winner is worth, when noisy validation rows pick it from random points of a bowl.

    It has mean 0 and sd 1, and a long tail of poor winners.
    """
    worth = -(rng.uniform(-1, 1, (*shape, _CANDIDATES)) ** 2)
    picked = np.argmax(worth + rng.normal(0, 0.3, worth.shape), axis=-1)
    luck = np.take_along_axis(worth, picked[..., None], axis=-1)[..., 0]
    return np.asarray((luck - luck.mean()) / luck.std())


def simulate(gaps: Sequence[float], margin: float, studies: int, lopsided: bool = False) -> Simulated:
    """Gaps and the margin are in sds of a repeat's difference. Half its variance is the luck of tuning.

    With `lopsided` the baseline has nothing to tune, so the rivals' luck skews the difference.
    """
    rng, shape = np.random.default_rng(0), (studies, 1 + len(gaps), MOST)
    shares = np.array([0.0, *[0.5] * len(gaps)] if lopsided else [0.25] * shape[1])
    scores = np.sqrt(shares)[:, None] * tuning_luck(rng, shape) + 0.5 * rng.normal(size=shape)
    scores += np.array([0, *gaps])[:, None] + rng.normal(size=(studies, 1, MOST))  # The luck of the shots.
    rule = Rule(Decide(margin=margin, most=MOST), len(gaps), folds=1, test_rows=_ROWS)
    verdicts, repeats = [], []
    for differences in (scores[:, 1:] - scores[:, :1]).reshape(-1, MOST):
        read = differences[: rule.latest_look(differences[:, None], MOST).repeats]
        verdicts.append(
            verdict(read.mean(), half_width(len(read), read.std(ddof=1), _ROWS, len(gaps)), margin)
        )
        repeats.append(len(read))
    used = np.reshape(repeats, (studies, -1))
    cost = (used.sum(axis=1) + used.max(axis=1)).mean() / (shape[1] * MOST)
    return Simulated(np.reshape(verdicts, (studies, -1)), float(cost))


def print_simulations(studies: int) -> None:
    for lopsided in (False, True):
        print("only the rivals are tuned" if lopsided else "all cells are tuned")
        for margin in (1, 0.01):
            claims = simulate([0] * 8, margin, studies, lopsided).any_of("better", "worse")
            print(f"  8 rivals with no gap, a margin of {margin:g} sd: {claims:.1%} of studies claim one")
        for gaps in ([1], [-1], [1, -1] * 4):
            wrong = simulate(gaps, 1, studies, lopsided).any_of("equivalent")
            print(f"  gaps of {gaps}, at the margin: {wrong:.1%} of studies call any equivalent")
        mixed = simulate(GAPS, 1, studies, lopsided)
        print(
            f"  gaps of {GAPS}: {1 - mixed.share('unclear'):.1%} decided, on {mixed.cost:.0%} of the trials"
        )


TWIN = """
import torch
from models import Head, Output, Setting


class Twin(Head):
    settings = (Setting("stream", 0),)

    def __init__(self, context):
        super().__init__(context)
        torch.rand(1000 * context.settings.stream)  # Each twin starts further along the random stream.
        layers = torch.nn.Linear(context.width, 50), torch.nn.ReLU(), torch.nn.Linear(50, context.classes)
        self.network = torch.nn.Sequential(*layers)

    def forward(self, x):
        return Output(self.network(x.flatten(1)), x.flatten(1))
"""


def print_twins(data: Path, out: Path) -> None:
    """Nine twins, which differ in their first weights and Optuna's draws: tuned once, and with `decide`."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "twin.py").write_text(TWIN, encoding="utf-8")
    study = {
        "name": "twins",
        "data": {"preset": "emotion", "clean": True, "path": str(data / "emotion")},
        "fixed": {
            "encoder": "FacebookAI/roberta-base",
            "method": f"{out / 'twin.py'}:Twin",
            "pooling": "mask",
            "shots": 20,
            "epochs": 10,
            "score_epochs": False,
        },
        "compare": {"stream": list(range(9))},
        "tune": {"lr": {"low": 1e-4, "high": 1e-1, "log": True}},
        "search": {"trials": 6},
        "keep_models": False,
    }
    ways: dict[str, dict[str, object]] = {
        "tuned once, 30 seeds": {"seeds": 30},
        "decide": {"seeds": 1, "decide": {"margin": 0.05, "most": MOST}},
    }
    for name, keys in ways.items():
        result = search.run(study | keys, out / "twins", fuse=32)
        if result.exit_code or (table := result.table) is None:
            raise SystemExit(f"{name}: {result.stopped or f'{result.failed} trials failed'}")
        print(f"{name}: {dict(Counter(table.to_arrow()['verdict'].drop_null().to_pylist()))}\n{table}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("simulate", "twins"))
    parser.add_argument("--studies", type=int, default=5000)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds emotion/")
    parser.add_argument("--out", type=Path, default=Path("out/deciding"))
    options = parser.parse_args()
    if options.action == "simulate":
        print_simulations(options.studies)
    else:
        print_twins(options.data.absolute(), options.out.absolute())


if __name__ == "__main__":
    main()
