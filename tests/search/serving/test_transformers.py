"""A folder for transformers, loaded by the stock `pipeline`, answers as `predict` does."""

import ast
import json

import numpy as np
import pytest

from models.converting.formats import check_convertible
from models.errors import ModelError
from tests import tiny
from tests.search.serving.converted import STEPS, TUNED, columns

FIRST, MEAN, PAIRED = {"pooling": "first"}, {"pooling": "mean"}, {"data.pair": True}
MLP = {"method": "mlp", "hidden_size": 20, **STEPS}


def assert_agrees(workshop, names, texts):
    wanted = columns(workshop.saved, texts)
    assert np.ptp(wanted["probabilities"], axis=0).max() > 1e-3, "this model would hide a wrong input"
    scores = [{each["label"]: each["score"] for each in row} for row in names["classify"](texts)]
    found = [[row[name] for name in tiny.CUES] for row in scores]
    np.testing.assert_allclose(found, wanted["probabilities"], atol=2e-5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("roberta", {**FIRST, "train": "lora", "head_first": True, "prefix": "query: ", **TUNED}),
        ("roberta", {**MLP, **FIRST, "calibrate": "temperature", **PAIRED}),
        ("bert", {**MEAN, "train": "all", "head_first": True, "prefix": "it: ", **TUNED, **PAIRED}),
        ("xlm-roberta", {**MLP, **MEAN, "class_frequencies": "estimated"}),
        ("distilbert", MEAN),
        ("distilbert", {**MLP, **FIRST}),
        ("albert", {**FIRST, "train": "all", "head_first": True, **TUNED}),
        ("mpnet", {**MEAN, "train": "top", "top_layers": 1, "head_first": True, **TUNED}),
        ("linear", {}),
        ("modernbert", {**MLP, **MEAN}),
        ("spaces", FIRST),
        ("electra", {**FIRST, **PAIRED}),
        ("deberta-v2", {**MLP, **FIRST}),
        ("gpt2", {"pooling": "last", "train": "lora", "head_first": True, **TUNED}),
    ],
)
def test_the_stock_pipeline_answers_as_predict_does(workshop, family, settings):
    workshop.train(family, settings)
    names = workshop.convert("transformers")
    texts = workshop.texts
    if family in ("xlm-roberta", "albert"):
        assert "spelling of a special token" in (workshop.converted / "README.md").read_text()
        texts = [text for text in texts if "[MASK]" not in text]
    assert_agrees(workshop, names, texts)
    assert "auto_map" not in json.loads((workshop.converted / "config.json").read_text())
    assert {file.suffix for file in workshop.converted.iterdir()} == {".json", ".md", ".safetensors"}


def test_the_cards_lines_apply_the_thresholds_of_several_labels(workshop):
    workshop.train("bert", {**MEAN, "data.several_labels": True}, clean=True)
    names = workshop.convert("transformers")
    assert_agrees(workshop, names, workshop.texts)
    printed = [ast.literal_eval(line[: line.index("]") + 1]) for line in workshop.printed.splitlines()]
    wanted = columns(workshop.saved, names["texts"])["prediction"]
    assert [set(own) for own in printed] == [set(own.split(",")) - {""} for own in wanted]
    assert set(names["THRESHOLDS"].values()) != {0.5}


def test_the_cards_lines_abstain(workshop):
    workshop.train("bert", MEAN, abstain={"threshold": 1.0})
    workshop.convert("transformers")
    assert [line.split()[0] for line in workshop.printed.splitlines()] == ["None", "None"]


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [
        ("roberta", {"method": "epinet"}, "its method is epinet"),
        ("roberta", {}, "its pooling is mask"),
        ("roberta", {**MEAN, "layer_means": True}, "layer_means"),
        ("roberta", {**MEAN, "prefix": "query: ", **PAIRED}, "cannot add the prefix"),
        ("roberta", {**MLP, **MEAN, "hidden_size": 65}, "room for 64 hidden units"),
        ("distilbert", {**MLP, **FIRST, "hidden_size": 33}, "room for 32"),
        ("albert", MEAN, "on albert they allow first"),
        ("albert", {**MLP, **FIRST}, "no ReLU"),
        ("dense", {}, "Dense module"),
        ("llama", {"pooling": "last"}, "architecture llama"),
    ],
)
def test_what_no_stock_head_holds_is_refused_by_its_settings(workshop, family, settings, reason):
    with pytest.raises(ModelError, match=f"{reason}.*Use --format onnx"):
        check_convertible(workshop.configure(family, settings), "transformers", 4)
