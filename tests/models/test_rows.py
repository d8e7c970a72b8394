"""Texts packed into rows on a GPU, and tokenised in batches."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import models
from models.encoders import template
from models.encoders.batch import Batch
from models.encoders.batching import lay_out
from models.encoders.template import Tokens, load_template
from models.encoders.vocabulary import Vocabulary, load_vocabulary
from tests import tiny
from tests.models.inside import Stepping

CPU = torch.device("cpu")


def numbered(lengths):
    """Texts whose every token is the text's number, counted from 1."""
    return [Tokens((number,) * length, (length - 1,)) for number, length in enumerate(lengths, 1)]


def uneven_texts(count):
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(tiny.FILLERS, generator.integers(0, 70))) for _ in range(count)]


def in_rows(config, texts):
    """As for a GPU, though they stay here."""
    batch = lay_out(texts, config.encoder, torch.device("cuda"))
    Batch.send([batch], CPU)
    return batch


@given(st.lists(st.lists(st.integers(1, 150), min_size=1, max_size=15), min_size=1, max_size=4))
def test_every_text_lies_whole_in_a_row_of_its_own_trial(configure, by_trial):
    lengths = [length for own in by_trial for length in own]
    texts = iter(numbered(lengths))
    texts = [[next(texts) for _ in own] for own in by_trial]
    batch = in_rows(configure(), texts)
    ids, positions = (own.view(len(texts), -1, batch.width) for own in (batch.ids, batch.positions))
    read = batch.read(batch.ids[..., None])[..., 0].tolist()
    for owner, own in enumerate(texts):
        assert read[owner][: len(own)] == [text.ids[0] for text in own]
        for number, length in ((text.ids[0], len(text.ids)) for text in own):
            trial, row, place = (ids == number).nonzero().T
            assert set(trial.tolist()) == {owner}
            assert len(set(row.tolist())) == 1
            assert (place - place[0]).tolist() == positions[ids == number].tolist() == list(range(length))


def test_steps_have_few_shapes_and_a_large_batch_has_few_fillers(configure):
    config, lengths = configure(), np.random.default_rng(0).gamma(6, 5, (400, 8)).astype(int) + 1
    steps = [in_rows(config, [numbered(own.tolist())]) for own in lengths]
    assert len({(batch.ids.numel(), batch.width) for batch in steps}) <= 10
    assert (in_rows(config, [numbered(lengths[:70].ravel().tolist())]).ids > 0).float().mean() > 0.88


@pytest.mark.parametrize("train", ["top", "lora", "all"])
def test_a_layer_on_a_gpu_neither_repacks_nor_casts_its_weights(encoder, task, second, train):
    def step(layers):
        settings = {"encoder": encoder(layers=layers), "method": "mlp", "train": train, "top_layers": layers}
        stepping = Stepping([models.TrialSpec(models.resolve(settings, gpu=True), task, 0)], "gpu")
        with second.counting() as count:
            stepping.features(np.arange(8)[None]).sum().backward()
        return count.operators

    added = step(3) - step(2)
    assert not added["index_select"] + added["index"]
    assert (added["addmm"], added["baddbmm"]) == ((4, 1) if train == "lora" else (0, 4))
    assert added["copy_"] <= 12


@pytest.mark.parametrize("family", ["roberta", "albert", "mpnet"])
def test_features_of_uneven_texts_equal_the_cpus_even_when_memory_runs_out(configure, second, family):
    [recipe], texts = configure(family, pooling="mean", layer_means=True).recipes, uneven_texts(40)
    expected = models.encode(recipe, texts, "cpu")
    with second.largest_result(150_000) as shortage:
        np.testing.assert_allclose(models.encode(recipe, texts, "gpu"), expected, atol=1e-4)
    assert shortage.raised


def test_texts_in_batches_and_threads_get_the_tokens_that_they_get_alone(configure, monkeypatch):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    vocabulary, texts = load_vocabulary(configure("xlm-roberta").encoder), [*uneven_texts(300), "a <mask>"]
    switches, split = [], Vocabulary._split_batch
    monkeypatch.setattr(
        Vocabulary,
        "_split_batch",
        lambda *given: switches.append(os.environ["TOKENIZERS_PARALLELISM"]) or split(*given),
    )
    assert vocabulary.split(texts) == vocabulary.split(texts, 3) == [vocabulary.ids(text) for text in texts]
    assert switches == ["false"] * 6
    assert "TOKENIZERS_PARALLELISM" not in os.environ


def test_a_text_is_tokenised_once_for_all_trials_until_memory_is_full(configure, monkeypatch):
    filler, texts = load_template(configure().recipes[0]), ["so happy", "so mad", "so happy"]
    expected, fill, asked = filler.fill(texts), filler.fill, []
    monkeypatch.setattr(filler, "fill", lambda own, threads: asked.extend(own) or fill(own, threads))
    fill_once = template._Filled()
    assert fill_once(filler, texts) == fill_once(filler, texts) == expected
    assert asked == texts[:2]
    monkeypatch.setattr(template, "_KEPT_BYTES", 0)
    assert fill_once(filler, texts) == fill_once(filler, texts) == expected
    assert asked == 2 * texts[:2]
