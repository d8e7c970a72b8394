"""Joint KL from the truth of an MLP, of that MLP with mere noise, and of an epinet.

    python -m benchmarks.joint_kl [--rows 30 100] [--seeds 10] [--repeats exact] [setting=value ...]

Settings go to both models, each of which takes those that it reads. `method=ensemble` tries a rival.
"""

import argparse
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import yaml
from scipy import stats

import models
from benchmarks.known_truth import REPEATS, SIZE, Problem, epistemic
from tests import tiny

RECIPE = {"method": "epinet", "lr": 1e-2, "epochs": 50, "batch_size": 100, "weight_decay": 1.0}
"""For few rows of ten numbers, which take larger steps and more decay than texts do."""
NOISE_SCALES = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 9.0)


def compare(settings: Mapping[str, Any], rows: int, seeds: int, repeats: str) -> dict[str, np.ndarray]:
    """For `mlp`, `noise` and `epistemic`: [seeds, (joint KL, marginal KL, epistemic uncertainty)].

    The noise is Gaussian, on each row's logits. It gets its best scale, picked on the very pairs scored.
    """
    plain, noisy, own = [], [], []
    for problem in (Problem(seed, repeats) for seed in range(seeds)):
        logits = problem.learn(settings, rows)
        own.append(_figures(problem, logits))
        mlp = problem.learn({**settings, "method": "mlp"}, rows)
        plain.append(_figures(problem, mlp))
        noise = torch.randn(logits.shape, generator=torch.Generator().manual_seed(problem.seed))
        noisy.append([_figures(problem, mlp + scale * noise) for scale in NOISE_SCALES])
    by_scale = np.array(noisy)
    best = by_scale[:, :, 0].mean(0).argmin()
    return {"mlp": np.array(plain), "noise": by_scale[:, best], "epistemic": np.array(own)}


def _figures(problem: Problem, logits: torch.Tensor) -> tuple[float, float, float]:
    return problem.joint_kl(logits), problem.marginal_kl(logits), epistemic(logits)


def interval(values: np.ndarray) -> str:
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.3f} ± {half:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="setting=value")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 100, 300], help="training rows")
    parser.add_argument("--seeds", type=int, default=10, help="each is a problem of its own")
    parser.add_argument("--repeats", choices=REPEATS, default="near")
    options = parser.parse_intermixed_args()
    if options.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    typed = (pair.partition("=") for pair in options.settings)
    try:
        recipe = RECIPE | {name: models.check_setting(name, yaml.safe_load(text)) for name, _, text in typed}
    except models.ModelError as error:
        parser.error(str(error))

    torch.set_num_threads(1)
    print(f"{recipe}, {options.repeats} repeats.")
    print(f"Means with 95% intervals over {options.seeds} seeds; differences are paired.\n")
    print("| rows | model | joint KL | less the last model's | marginal KL | epistemic uncertainty |")
    print("| ---: | --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        settings = recipe | {"encoder": str(tiny.build_encoder(folder, hidden_size=SIZE))}
        for rows in options.rows:
            found = compare(settings, rows, options.seeds, options.repeats)
            for name, figures in found.items():
                joint, marginal, doubt = map(interval, figures.T)
                gap = "" if name == "epistemic" else interval(figures[:, 0] - found["epistemic"][:, 0])
                title = {"mlp": "mlp", "noise": "mlp with noise", "epistemic": recipe["method"]}[name]
                print(f"| {rows} | {title} | {joint} | {gap} | {marginal} | {doubt} |", flush=True)


if __name__ == "__main__":
    main()
