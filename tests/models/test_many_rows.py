"""Many rows go a block at a time, and give what they would give at once."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import models
from tests import tiny
from tests.models.fusing import assert_fused_as_alone

BLOCKED = ("blocks", "methods.logistic", "methods.standardizer", "metrics.geometry")
BLOCKED += ("train.evaluation", "train.features")
QUICK = {"epochs": 1, "eval_indices": 30, "directions": 8}


@pytest.fixture
def blocks_of(monkeypatch):
    def shrink(rows):
        for module in BLOCKED:
            monkeypatch.setattr(f"models.{module}.BLOCK_ROWS", rows)

    return shrink


def served(config, task, offset=0):
    """With read-only features, which start so many numbers into their memory."""

    def with_features(rows):
        [recipe] = config.recipes
        found = models.encode(recipe, rows.texts)
        features = torch.empty(offset + found.size).numpy()[offset:].reshape(found.shape)
        features[:] = found
        features.flags.writeable = False
        return dataclasses.replace(rows, features={recipe.key: features})

    parts = {part: with_features(getattr(task, part)) for part in ("train", "validation", "test")}
    return dataclasses.replace(task, **parts)


@pytest.mark.both_devices
@pytest.mark.parametrize("method", ["epinet", "ensemble", "probe", "blend"])
def test_blocks_change_no_score_and_no_rows_answer(configure, task, device, blocks_of, method):
    config = configure(method=method, **QUICK)
    task = served(config, task)
    whole = models.run_trial(config, task, seed=0, device=device)
    blocks_of(7)
    found = models.run_trial(config, task, seed=0, device=device)
    assert found.test == pytest.approx(whole.test, abs=1e-4)
    for name, expected in vars(whole.predictions).items():
        np.testing.assert_allclose(getattr(found.predictions, name), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.both_devices
@pytest.mark.parametrize("method", ["epinet", "blend"])
def test_fused_trials_go_in_blocks_too(configure, device, blocks_of, method):
    blocks_of(7)
    config = configure(method=method, **QUICK)
    tasks = [served(config, tiny.toy_task(seed=seed)) for seed in range(2)]
    for own in (tasks, tasks[:1] * 2):
        assert_fused_as_alone([models.TrialSpec(config, task, n) for n, task in enumerate(own)], device)


@pytest.mark.parametrize("method", ["mlp", "prompt", "probe", "blend"])
def test_where_the_features_lie_changes_no_bit(configure, task, blocks_of, method):
    blocks_of(7)
    config = configure(method=method, standardize=False, prior_correction=True, **QUICK)
    task = dataclasses.replace(task, pool=None)
    one, other = (models.run_trial(config, served(config, task, offset), seed=0) for offset in (0, 1))
    assert one.test == other.test


class Sizes(TorchFunctionMode):
    """The bytes of each storage that torch's functions give."""

    def __init__(self):
        super().__init__()
        self.found = {}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            storage = result.untyped_storage()
            # Kept, so that no other takes its address.
            self.found[storage.data_ptr()] = storage
        return result


@pytest.mark.parametrize(("method", "part", "copies"), [("epinet", "test", 0), ("probe", "train", 1)])
def test_only_a_probes_inputs_are_as_large_as_the_features(configure, task, method, part, copies):
    config = configure(method=method, epochs=1, eval_indices=40, hidden_size=4)
    [recipe], rows = config.recipes, 40_000
    features = np.random.default_rng(0).standard_normal((rows, recipe.width), np.float32)
    many = models.Rows([""] * rows, np.arange(rows) % 3, features={recipe.key: features})
    with Sizes() as sizes:
        models.run_trial(config, dataclasses.replace(task, **{part: many}), seed=0)
    sizes.found.pop(features.ctypes.data)
    assert sum(storage.nbytes() >= features.nbytes for storage in sizes.found.values()) == copies
