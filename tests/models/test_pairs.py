"""Sentence pairs are read as the tokenizer and the transformers library read them."""

import dataclasses

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import models
from benchmarks import trainer_on_pairs
from data_prep.cleaning import as_pair
from models.encoders.template import load_template
from models.types import PAIR_JOINER
from tests import tiny
from tests.models.inside import in_the_library

PAIRED = {"data.pair": True}
SIDES = st.lists(st.sampled_from([*tiny.FILLERS, "xyz"]), min_size=1, max_size=14).map(" ".join)
PAIRS = [
    ("so very happy", "a sad day was the day"),
    ("dread", "we feel so"),
    ("the day was very dear", "mad"),
]


def paired(task):
    """The cue of each row's class stands in its second side."""
    parts = {
        name: dataclasses.replace(rows, texts=[models.pair("the day", text) for text in rows.texts])
        for name, rows in task.parts.items()
    }
    return models.Task.of(task.labels, parts)


def library_tokenizer(folder):
    return Tokenizer.from_file(f"{folder}/tokenizer.json")


def assert_same_tokens(tokens, expected):
    assert list(tokens.ids) == expected.ids
    start = len(tokens.ids) if tokens.second is None else tokens.second
    assert [int(place >= start) for place in range(len(tokens.ids))] == expected.type_ids


def test_both_packages_join_a_pair_alike():
    assert as_pair("a\x1fb", "c") == models.pair("a\x1fb", "c") == f"a b{PAIR_JOINER}c"


@pytest.mark.parametrize("family", ["bert", "roberta", "albert", "gpt2"])
@given(first=SIDES, other=SIDES, most=st.integers(6, 30))
def test_ids_segments_and_the_cut_are_the_tokenizers_own(configure, encoder, family, first, other, most):
    [recipe] = configure(family, method="mlp", max_length=most, **PAIRED).inputs
    tokenizer = library_tokenizer(encoder(family))
    tokenizer.enable_truncation(most, strategy="longest_first")
    assert_same_tokens(
        load_template(recipe).fill([models.pair(first, other)])[0], tokenizer.encode(first, other)
    )


@pytest.mark.real
@pytest.mark.parametrize("name", ["distilbert/distilroberta-base", "sentence-transformers/all-MiniLM-L6-v2"])
@pytest.mark.parametrize("most", [11, 12, 64])
def test_real_tokenizers_agree(real_encoder, name, most):
    [recipe] = models.resolve(
        {"encoder": real_encoder(name), "method": "mlp", "max_length": most, **PAIRED}
    ).inputs
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for pair in [*PAIRS, ("Two dogs are fighting, naïvely.", "There's no dog wrestling and hugging!")]:
        expected = tokenizer(*pair, truncation="longest_first", max_length=most).encodings[0]
        assert_same_tokens(load_template(recipe).fill([models.pair(*pair)])[0], expected)


@pytest.mark.parametrize(
    ("template", "most", "first", "other"),
    [
        ("{text} ? {mask} , {pair} .", 64, "so very happy ? [MASK] ,", "a day was the day ."),
        ("{text} ? {mask} , {pair} .", 13, "so very happy ? [MASK] ,", "a day was ."),
        ("{text} ? {mask} , {pair} .", 11, "so very ? [MASK] ,", "a day ."),
        ("it {pair} {text} is {mask}", 12, "it a day was", "so very happy is [MASK]"),
    ],
)
def test_a_template_is_kept_whole_and_the_longer_side_is_cut(
    configure, encoder, template, most, first, other
):
    [recipe] = configure("bert", method="prompt", template=template, max_length=most, **PAIRED).inputs
    [tokens] = load_template(recipe).fill([models.pair("so very happy", "a day was the day")])
    expected = library_tokenizer(encoder("bert")).encode(first, other)
    assert_same_tokens(tokens, expected)
    assert tokens.reads == (expected.ids.index(library_tokenizer(encoder("bert")).token_to_id("[MASK]")),)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"template": "{text} is {mask}", **PAIRED}, "must hold {pair} exactly once"),
        ({"template": "{text} {pair} is {mask}"}, "names no columns under `pair`"),
    ],
)
def test_a_template_must_suit_the_data(configure, settings, cause):
    with pytest.raises(models.ModelError, match=cause):
        configure(method="prompt", **settings)


@pytest.mark.both_devices
@pytest.mark.parametrize("family", ["bert", "albert", "roberta", "distilbert", "modernbert"])
@pytest.mark.parametrize("in_library", [False, True])
def test_features_equal_the_librarys(configure, encoder, device, family, in_library):
    [recipe] = configure(family, method="mlp", pooling="mean", **PAIRED).inputs
    if in_library:
        recipe = dataclasses.replace(recipe, encoder=in_the_library(recipe.encoder))
    model, expected = transformers.AutoModel.from_pretrained(encoder(family)), []
    for pair in PAIRS:
        tokens = library_tokenizer(encoder(family)).encode(*pair)
        segments = {"token_type_ids": torch.tensor([tokens.type_ids])} if family in ("bert", "albert") else {}
        expected.append(model(torch.tensor([tokens.ids]), **segments)[0][0].mean(0).detach())
    found = models.encode(recipe, [models.pair(*pair) for pair in PAIRS], device)
    np.testing.assert_allclose(found, torch.stack(expected), atol=2e-5)


@pytest.mark.both_devices
@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
def test_a_model_learns_from_the_second_side_and_is_saved(configure, task, device, tmp_path, train):
    task = paired(tiny.toy_task(train=30))
    settings = {
        "method": "mlp",
        "pooling": "mean",
        "train": train,
        "epochs": 8,
        "lr": 0.02,
        "precision": "fp32",
    }
    config = configure("bert", **settings, **PAIRED)
    outcome = models.run_trial(config, task, seed=0, device=device)
    assert outcome.test["accuracy"] > 0.8
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), {})
    predictor = models.load_model(tmp_path / "model", "cpu")
    answers = predictor.predict([tuple(text.split(PAIR_JOINER)) for text in task.test.texts])
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-4)
    with pytest.raises(models.ModelError, match="takes pairs of texts"):
        predictor.predict(["one text"])


def test_only_a_model_of_pairs_trains_the_second_segments_vector(run, task):
    settings = {"family": "bert", "method": "mlp", "train": "all", "epochs": 1, "encoder_lr": 0.01}
    name = "reader.network.second_segment"
    assert name not in safetensors.numpy.load(run(**settings).weights())
    shorter, longer = (run(task=paired(task), **settings | {"epochs": n}, **PAIRED).weights() for n in (1, 2))
    assert not np.allclose(safetensors.numpy.load(shorter)[name], safetensors.numpy.load(longer)[name])


def test_without_dropout_fine_tuning_on_pairs_gives_what_the_trainer_gives(encoder, tmp_path):
    task = paired(tiny.toy_task(train=12))
    ours, theirs = trainer_on_pairs.both(encoder("distilbert", dropout=0), task, 1e-3, 3, tmp_path)
    assert np.abs(theirs - 0.25).max() > 0.1
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
