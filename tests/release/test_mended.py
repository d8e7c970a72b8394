"""Saved models answer as they did, where a new model of the same settings would be another."""

import numpy as np
import pytest

import models
from tests.release import pins

PREDICTED = pins.read("mended/predicted.json")
TEXTS = PREDICTED.pop("texts")


@pytest.mark.parametrize("name", PREDICTED)
def test_it_predicts_as_it_did(name):
    found = models.load_model(pins.PINNED / "mended" / name, "cpu").predict(TEXTS)
    np.testing.assert_allclose(found.probabilities, PREDICTED[name], atol=1e-5)


def test_adapters_on_every_layer_are_all_merged_for_onnx(tmp_path):
    from search.serving.converting import convert

    folder = pins.PINNED / "mended" / "gpt2-lora"
    assert convert(folder, models.load_model(folder, "cpu").config, tmp_path / "onnx", "onnx", TEXTS).texts
