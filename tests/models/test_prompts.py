"""Templates and verbalizers."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import models
from models.encoders.template import load_template
from models.encoders.vocabulary import load_vocabulary
from models.prompts import kpt
from tests import tiny

TOKENIZERS = ["roberta", "bert", "xlm-roberta"]


@pytest.mark.parametrize("family", TOKENIZERS)
@pytest.mark.parametrize("template", ["It {text} it is {mask}.", "It is {mask}: {text} the day"])
def test_a_long_text_is_cut_and_the_template_survives(configure, family, template):
    filler = load_template(configure(family, template=template, max_length=32).recipes[0])
    short, long = filler.fill(["happy", "happy " * 2000])
    (happy,) = load_vocabulary(configure(family).encoder).ids(" happy")
    assert len(long.ids) == 32
    assert [n for n in long.ids if n != happy] == [n for n in short.ids if n != happy]
    assert long.ids[long.reads[0]] == short.ids[short.reads[0]]


@pytest.mark.parametrize("family", TOKENIZERS)
@given(
    parts=st.lists(
        st.sampled_from(["<mask>", "[MASK]", "{text}", "{mask}", "</s>", "[SEP]", "<pad>", " "]) | st.text()
    )
)
def test_any_text_stays_text(configure, family, parts):
    recipe = configure(family, template="{text} {mask}", max_length=64).recipes[0]
    vocabulary = load_vocabulary(recipe.encoder)
    (tokens,) = load_template(recipe).fill(["".join(parts) + "\ud800"])
    assert len(tokens.ids) <= 64
    assert tokens.reads == (len(tokens.ids) - 2,)
    assert not {vocabulary.mask, *vocabulary.opening, *vocabulary.closing} & set(tokens.ids[1:-2])


def test_a_text_that_holds_a_placeholder_is_not_filled_in(configure):
    recipe = configure(template="{text} {mask}").recipes[0]
    (tokens,) = load_template(recipe).fill(["a {text} {mask}"])
    assert list(tokens.ids[1:-2]) == load_vocabulary(recipe.encoder).ids("a {text} {mask}")


def test_label_words_that_share_a_first_token_are_told_apart(run):
    words = (("card_arrival",), ("card_linking",), ("arrival card",), ("card",))
    task = dataclasses.replace(tiny.toy_task(train=40), labels=dataclasses.replace(tiny.LABELS, words=words))
    assert run(method="prompt", task=task, lr=1e-2, epochs=20).test["accuracy"] >= 0.9


def test_ptr_scores_a_class_by_the_sum_of_its_coarse_and_fine_log_probabilities(
    configure, run, task, encoder
):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(encoder())
    batch = tokenizer(
        f"{task.test.texts[0]} it <mask> <mask>", return_tensors="pt", return_token_type_ids=False
    )
    logits = AutoModelForMaskedLM.from_pretrained(encoder()).eval()(**batch).logits[0].detach()
    coarse, fine = (
        logits[place, tokenizer.convert_tokens_to_ids([f"Ġ{name}" for name in names])].log_softmax(0)
        for place, names in ((-3, task.labels.coarse_names), (-2, task.labels.names))
    )
    outcome = run(method="zero_shot", prompt="ptr", template="{text} it {mask}")
    expected = (fine + coarse[list(task.labels.coarse_of)]).softmax(0)
    np.testing.assert_allclose(outcome.predictions.probabilities[0], expected, atol=1e-5)


def test_templates_used_together_average_their_scores(run):
    templates = ["{text} it {mask}", "{mask} {text}"]
    one, other, both = (
        torch.tensor(run(method="zero_shot", template=template).predictions.probabilities)
        for template in (*templates, templates)
    )
    torch.testing.assert_close(both, ((one.log() + other.log()) / 2).softmax(1))


def test_prior_correction_gives_every_class_the_same_mean_score_on_the_pool(run, task):
    on_pool = dataclasses.replace(task, test=task.pool)
    plain, corrected = (
        np.log(run(method="zero_shot", prior_correction=flag, task=on_pool).predictions.probabilities).mean(0)
        for flag in (False, True)
    )
    assert np.ptp(corrected) < 1e-4 < 0.1 < np.ptp(plain)


@pytest.mark.parametrize(
    "settings", [{"verbalizer": "kpt"}, {"prior_correction": True}, {"ratio_form": "exact"}]
)
def test_the_pool_is_read_but_never_its_labels(run, task, settings):
    def nll(pool):
        return run(
            method="tara", epochs=2, task=dataclasses.replace(task, pool=pool), device="cpu", **settings
        ).test["nll"]

    relabelled = dataclasses.replace(task.pool, labels=np.zeros_like(task.pool.labels))
    assert nll(task.pool) == nll(relabelled) != nll(None)


def test_context_calibration_starts_with_no_preference_on_content_free_inputs(run, task):
    from models.methods.cloze import CONTENT_FREE

    empty = dataclasses.replace(task, test=models.Rows(CONTENT_FREE, np.zeros(3, np.int64)))
    start = run(method="context_calibration", lr=1e-12, epochs=1, task=empty).predictions.probabilities
    assert (
        np.ptp(start.mean(0))
        < 0.02
        < 0.2
        < np.ptp(run(method="zero_shot", task=empty).predictions.probabilities.mean(0))
    )


def test_kpt_drops_rare_and_irrelevant_words_and_keeps_each_first_word():
    first, second = torch.tensor([3.0, 0, 3, 0]), torch.tensor([0.0, 3, 0, 3])
    # Class 0: its name, a synonym, a word of the other class, a rare synonym.
    # Class 1: a rare name, 3 synonyms.
    logits = torch.stack([first, first, second, first - 20, second - 20, second, second, second], 1)
    shares, log_prior = kpt.refine(logits.log_softmax(1), [4, 4])
    assert shares.tolist() == [[0.5, 0.5, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0.25, 0.25, 0.25, 0.25]]
    torch.testing.assert_close(log_prior.exp(), logits.softmax(1).mean(0))


def test_kpt_keeps_the_users_lists_and_gives_no_word_to_two_classes(configure):
    words = (("joy", "glad"), ("love",), ("anger",), ("fear",))
    found = kpt.candidates(configure().encoder, words, 3)
    assert found[0] == words[0]
    assert all(own[0] == given[0] and 1 < len(own) <= 4 for own, given in zip(found, words, strict=True))
    widened = [word for own in found[1:] for word in own]
    assert len(set(widened)) == len(widened)


@pytest.mark.real
def test_kpt_finds_synonyms_in_a_pretrained_table(real_encoder):
    config = models.resolve({"encoder": real_encoder("FacebookAI/roberta-base")})
    joy, anger = kpt.candidates(config.encoder, (("joy",), ("anger",)), 10)
    assert "happiness" in joy
    assert "rage" in anger
