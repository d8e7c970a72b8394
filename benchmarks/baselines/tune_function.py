"""Ray Tune + OptunaSearch with reused actors, on a function that returns at once.

    python -m benchmarks.baselines.tune_function TRIALS WORKERS SPACE

SPACE is JSON. It prints each trial's loss as JSON.
"""

import json
import os
import sys
import tempfile

from benchmarks.baselines.bowl import train
from search.on_ray.local_ray import local_ray


def search(trials: int, workers: int, space: dict[str, dict[str, float]], scratch: str) -> list[float]:
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    results = tune.Tuner(
        train,
        param_space={name: tune.loguniform(each["low"], each["high"]) for name, each in space.items()},
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(seed=0),
            metric="loss",
            mode="min",
            num_samples=trials,
            max_concurrent_trials=workers,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=scratch, verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return [result.metrics["loss"] for result in results]  # type: ignore[index]


def main(trials: str, workers: str, space: str) -> None:
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, local_ray(int(workers), lean=False):
        losses = search(int(trials), int(workers), json.loads(space), scratch)
    print(json.dumps(losses))


if __name__ == "__main__":
    main(*sys.argv[1:])
