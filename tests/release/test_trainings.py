"""Today's code trains as the release did, and resumes its checkpoints."""

import numpy as np
import pytest
import torch

import models
from tests.release import pins

TRAININGS, CHECKPOINTS = pins.read("trainings.json"), pins.read("checkpoints.json")
# These count the rows on each side of a threshold, so a rounding can move them by a whole row.
STEPWISE = ("accuracy", "f1", "precision", "recall", "ece")


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def assert_as_released(found, pinned):
    method = models.METHODS.get(pinned["settings"]["method"])
    # An exact fit stops anywhere near its optimum.
    tolerance = 1e-3 if method and method.fit == "exact" else 1e-4
    figures = pinned["figures"]
    np.testing.assert_allclose(found["probabilities"], figures["probabilities"], atol=tolerance, rtol=0)
    ours, released = ([*each["curves"], each["validation"], each["test"]] for each in (found, figures))
    for scores, expected in zip(ours, released, strict=True):
        assert scores.keys() >= expected.keys()
        smooth = {name: value for name, value in expected.items() if not name.endswith(STEPWISE)}
        assert {name: scores[name] for name in smooth} == pytest.approx(smooth, tolerance, tolerance)


@pytest.mark.parametrize("name", TRAININGS)
def test_a_trial_comes_out_as_released(name):
    assert_as_released(pins.trained(TRAININGS[name]["settings"]), TRAININGS[name])


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_released_checkpoint_resumes_to_the_released_result(name):
    content, asked = (pins.PINNED / "checkpoints" / f"{name}.safetensors").read_bytes(), []
    found = pins.trained(
        CHECKPOINTS[name]["settings"],
        load_checkpoint=lambda: content,
        should_stop=lambda epoch, scores: asked.append(epoch),
    )
    assert asked == [3], "it holds two epochs of four, and nobody is asked after the last"
    assert_as_released(found, CHECKPOINTS[name])
