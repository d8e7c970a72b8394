"""Stored weights of MPNet, which the library ran, and of an encoder that it still runs."""

import shutil

import pytest

import search
from tests.release import pins

PREDICTED = pins.read("encoders/predicted.json")


@pytest.mark.parametrize("name", PREDICTED)
def test_a_stored_export_predicts_as_it_did(tmp_path, name):
    folder = shutil.copytree(pins.ENCODERS / "exports" / name, tmp_path / "model")
    encoder = pins.PINNED / "mpnet" if name.startswith("mpnet") else pins.ENCODERS / "modernbert"
    shutil.copytree(encoder, folder / "untuned_encoder")
    pins.assert_same_predictions(folder, PREDICTED[name])


@pytest.mark.parametrize("name", PREDICTED)
def test_stored_weights_export_to_the_same_model(tmp_path, name):
    base = shutil.copytree(pins.PINNED, tmp_path / "moved") / "encoders"
    search.export(base / "output", tmp_path / "model", where={"variant": name}, base=base)
    pins.assert_same_predictions(tmp_path / "model", PREDICTED[name])
