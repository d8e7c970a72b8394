"""What a training asks of a GPU: launches, waits and memory."""

import dataclasses

import numpy as np
import pytest

import models
from models.methods.poincare import Ball
from models.types import OUT_OF_MEMORY
from tests import tiny
from tests.models.fusing import assert_alike

pytestmark = pytest.mark.second_device

STEPPING = [name for name, method in tiny.HEADS.items() if method.fit == "steps"]
TASK = tiny.toy_task(train=2, others=1)


@pytest.fixture
def step(configure, second):
    """The launches and the waits of one step of so many trials."""

    def measure(count, **settings):
        def run(batch_size):
            shared = {"epochs": 1, "batch_size": batch_size, "eval_indices": 2, "directions": 4, **settings}
            task = dataclasses.replace(TASK, test=None)
            trials = [models.TrialSpec(configure(**shared, lr=1e-3 * (1 + n)), task, n) for n in range(count)]
            with second.counting() as counted:
                assert models.run_trials(trials, device="gpu")[0].fused == count
            return np.array([counted.launches, counted.waits])

        run(8)  # Whatever a process does once.
        return (run(2) - run(4)) / 2

    return measure


@pytest.mark.parametrize("method", STEPPING)
def test_a_step_of_32_heads_takes_at_most_half_as_many_launches_again_and_no_wait(step, method):
    (lone, lone_waits), (fused, fused_waits) = (step(count, method=method) for count in (1, 32))
    assert 0 < lone <= 150
    assert fused <= 1.5 * lone
    assert lone_waits == fused_waits == 0


@pytest.mark.parametrize(
    ("operator", "use"),
    [("zero_", 3), ("_fused_adamw_", 2), ("sqrt_", 1), ("exp_", 1), ("_linalg_eigh", 1)],
)
def test_memory_that_runs_out_in_adams_state_an_update_or_scoring_costs_no_trial(run, second, operator, use):
    settings = {"method": "tml", "epochs": 2, "directions": 4, "task": TASK}
    roomy = run(**settings)
    with second.out_of_memory_at(operator, use) as shortage:
        assert_alike(run(**settings), roomy)
    assert shortage.raised == 1


def test_the_plain_error_that_a_scripted_function_gives_for_it_is_retried_too(run, monkeypatch):
    settings = {"method": "tml", "epochs": 1, "directions": 4, "task": TASK}
    roomy, calls, transport = run(**settings), [], Ball.retr_transp

    def cramped(*arguments):
        calls.append(None)
        if len(calls) == 1:
            raise RuntimeError("The following operation failed in TorchScript: CUDA out of memory.")
        return transport(*arguments)

    monkeypatch.setattr(Ball, "retr_transp", cramped)
    assert_alike(run(**settings), roomy)


def test_scoring_takes_fewer_rows_at_once_and_groups_fewer_trials_until_they_fit(configure, second):
    config = configure(method="epinet", epochs=1, eval_indices=200)
    task = tiny.toy_task(train=2, others=4)
    key = config.recipes[0].key
    parts = {
        part: dataclasses.replace(rows, features={key: models.encode(config.recipes[0], rows.texts)})
        for part, rows in vars(task).items()
        if isinstance(rows, models.Rows)
    }
    trials = [models.TrialSpec(config, dataclasses.replace(task, **parts), seed) for seed in range(4)]
    roomy = models.run_trials(trials, device="gpu")
    with second.largest_result(200 * 16 * 50 * 4) as shortage:
        scored_in_parts = models.run_trials(trials, device="gpu")
    assert shortage.raised
    assert {(each.fused, each.split_because) for each in scored_in_parts} == {(4, "")}
    with second.largest_result(200 * 4 * 50 * 4 * 2):
        halved = models.run_trials(trials, device="gpu")
    assert {(each.fused, each.split_because) for each in halved} == {(2, OUT_OF_MEMORY)}
    for expected, *others in zip(roomy, scored_in_parts, halved, strict=True):
        for outcome in others:
            assert_alike(outcome, expected)
