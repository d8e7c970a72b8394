"""The training loop: curves, stopping, resuming, memory and its fast paths."""

import dataclasses
import gc
import math
from types import SimpleNamespace

import geoopt
import numpy as np
import pytest
import torch

import models
from models.encoders.encoding import halving
from models.encoders.loading import load_pretrained
from models.methods.cloze import Cloze
from models.settings.config import Settings
from models.targets import ONE_CLASS
from models.train import lower_states, reader
from models.train.optimizer import rate_shares
from tests import tiny
from tests.models.inside import Stepping

SCORES = set(filter(ONE_CLASS.has, models.SCORES))


def test_curves_hold_each_kept_term_and_the_loss_is_their_weighted_sum(run):
    outcome = run(method="tara_tml", epochs=3, without=["ratio"], orth_weight=0.5, metric_weight=2)
    assert [point["epoch"] for point in outcome.curves] == [1, 2, 3]
    terms = {"loss_classification": 1, "loss_orth": 0.5, "loss_metric": 2}
    for point in outcome.curves:
        assert set(point) == {"epoch", "loss", *terms, *(f"val_{name}" for name in SCORES)}
        assert point["loss"] == pytest.approx(sum(point[name] * weight for name, weight in terms.items()))
    assert outcome.validation["nll"] == outcome.curves[-1]["val_nll"]
    assert (outcome.epochs_run, outcome.labels_used, outcome.predictions.h.shape) == (3, 48, (32, 32))


def test_scoring_each_epoch_changes_nothing_but_the_curves(run):
    scored, unscored = (
        run(method="dropout", epochs=3, score_epochs=flag, device="cpu") for flag in (True, False)
    )
    assert (scored.test, scored.validation) == (unscored.test, unscored.validation)
    assert ["val_nll" in point for point in unscored.curves] == [False, False, True]


@pytest.mark.parametrize(("metric", "best"), [("nll", min), ("accuracy", max)])
def test_the_best_epoch_is_chosen_on_validation_rows_in_the_metrics_direction(run, task, metric, best):
    flipped = dataclasses.replace(task.validation, labels=(task.validation.labels + 1) % 4)
    both = dataclasses.replace(task, validation=flipped, test=flipped)
    outcome = run(method="mlp", lr=1e-2, epochs=6, select_epoch="best", select_metric=metric, task=both)
    curve = [point[f"val_{metric}"] for point in outcome.curves]
    assert outcome.validation[metric] == best(curve) != curve[-1]
    assert outcome.test[metric] == pytest.approx(best(curve))


def test_a_stopped_trial_is_pruned_and_not_tested(run):
    seen = []
    hooks = models.Hooks(should_stop=lambda epoch, scores: seen.append(scores) or epoch == 2)
    outcome = run(method="mlp", epochs=5, score_epochs=False, hooks=hooks)
    assert (outcome.pruned, outcome.epochs_run, outcome.test, outcome.predictions) == (True, 2, {}, None)
    assert outcome.validation == seen[1]
    assert set(seen[0]) == SCORES


def test_a_refit_needs_no_validation_or_test_rows(run, task):
    alone = models.Task(task.labels, task.train, models.Rows([], np.empty(0, np.int64)))
    for settings in ({}, {"method": "prompt", "train": "top", "epochs": 2, "select_epoch": "best"}):
        outcome = run(task=alone, **settings)
        assert (outcome.validation, outcome.test) == ({}, {})
        assert outcome.weights()


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "tara_tml", "ratio_form": "exact"},
        {"method": "epinet", "select_epoch": "best", "select_metric": "nll", "lr": 0.3},
        {"method": "prompt", "train": "all", "prompt": "p_tuning"},
        {"method": "mlp", "train": "lora", "head_first": True, "head_epochs": 1, "precision": "fp16"},
        {"method": "mlp", "acquire": "margin", "acquire_labels": 6, "acquire_rounds": 2},
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(run, settings):
    saved = []
    settings = {"epochs": 3, "batch_size": 24, "device": "cpu", **settings}
    unbroken = run(hooks=models.Hooks(save_checkpoint=saved.append, checkpoint_seconds=0), **settings)
    assert len(saved) == 2
    for done, content in enumerate(saved, 1):
        asked = []
        hooks = models.Hooks(
            lambda epoch, _, asked=asked: asked.append(epoch), lambda content=content: content
        )
        resumed = run(hooks=hooks, **settings)
        assert asked == list(range(done + 1, 3))
        assert (resumed.curves, resumed.validation, resumed.test) == (
            unbroken.curves,
            unbroken.validation,
            unbroken.test,
        )


def test_a_resumed_trial_recalls_the_scores_that_it_was_judged_by(run):
    def scores_seen(**hooks):
        seen = []

        def note(*epoch_and_scores):
            seen.append(epoch_and_scores)

        run(method="mlp", epochs=4, device="cpu", hooks=models.Hooks(note, recall=note, **hooks))
        return seen

    saved = []
    unbroken = scores_seen(save_checkpoint=saved.append, checkpoint_seconds=0)
    assert [epoch for epoch, _ in unbroken] == [1, 2, 3]
    assert scores_seen(load_checkpoint=lambda: saved[1]) == unbroken


def test_a_quick_trial_saves_no_checkpoint(run):
    saved = []
    run(method="mlp", epochs=3, hooks=models.Hooks(save_checkpoint=saved.append))
    assert not saved


def test_a_diverged_trial_says_so_and_leaves_the_next_unharmed(run):
    before = run(method="prompt", train="all", epochs=1, device="cpu").test
    with pytest.raises(models.DivergedError, match="diverged"):
        run(method="prompt", train="all", encoder_lr=1e30, epochs=2, device="cpu")
    assert run(method="prompt", train="all", epochs=1, device="cpu").test == before


@pytest.fixture
def undropped(encoder, run):
    """Runs a trial on an encoder without dropout, where the shape of a batch changes no random draw."""
    settings = {"encoder": encoder(dropout=0.0), "method": "prompt", "train": "all", "encoder_lr": 1e-3}
    return lambda **more: run(**{**settings, "epochs": 2, "batch_size": 20, **more}).predictions.probabilities


def test_micro_batches_add_up_to_the_same_step(undropped):
    whole = undropped(method="tara_tml")
    np.testing.assert_allclose(undropped(method="tara_tml", micro_batch_size=7), whole, atol=1e-4)
    assert np.abs(undropped(method="tara_tml", batch_size=7) - whole).max() > 1e-2


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_batch(undropped, monkeypatch):
    roomy, forward, sizes = undropped(), reader.Reader.__call__, []

    def cramped(self, batch, *given):
        sizes.append(len(batch.lengths[0]))
        # The second failure strikes after a part of the step has left its gradients.
        if sizes[-1] > 10 or sizes == [20, 10, 10]:
            raise torch.OutOfMemoryError
        return forward(self, batch, *given)

    monkeypatch.setattr(reader.Reader, "__call__", cramped)
    np.testing.assert_allclose(undropped(), roomy, atol=1e-4)
    assert sizes[:7] == [20, 10, 10, 5, 5, 5, 5]


def test_running_out_of_memory_on_one_row_is_a_failure(run, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Cloze, "forward", full)
    with pytest.raises(torch.OutOfMemoryError):
        run(method="prompt")


def test_cached_lower_layers_give_what_running_them_each_step_gives(run, monkeypatch):
    settings = {
        "method": "prompt",
        "train": "top",
        "top_layers": 1,
        "encoder_lr": 1e-3,
        "epochs": 2,
        "device": "cpu",
    }
    lower_states._KEPT.clear()
    cold = run(**settings).predictions.probabilities
    assert lower_states._KEPT
    assert np.array_equal(run(**settings).predictions.probabilities, cold)
    monkeypatch.setattr(lower_states, "LOWER_STATES", 0)
    np.testing.assert_allclose(run(**settings).predictions.probabilities, cold, atol=1e-4)


def test_the_lower_layers_cache_keeps_to_its_budget(run, monkeypatch):
    monkeypatch.setattr(lower_states, "LOWER_STATES", 100_000)
    for seed in range(3):
        run(method="prompt", train="top", top_layers=1, epochs=1, task=tiny.toy_task(seed=seed))
        assert 0 < sum(states.nbytes for states in lower_states._KEPT.values()) <= 100_000


def test_each_trial_of_a_stack_adds_to_that_budget(configure, device, monkeypatch):
    config = configure(method="prompt", train="top", top_layers=1, epochs=1)
    trials = [models.TrialSpec(config, tiny.toy_task(seed=seed), seed) for seed in range(4)]
    monkeypatch.setattr(lower_states, "LOWER_STATES", 100_000)
    lower_states._KEPT.clear()
    models.run_trials(trials, device=device)
    assert 100_000 < sum(states.nbytes for states in lower_states._KEPT.values()) <= 400_000


@pytest.mark.parametrize(("trials", "seconds", "saves"), [(1, 50, 9), (8, 0.1, 9), (8, 5, 2), (8, 50, 2)])
def test_slow_checkpoints_of_a_group_are_written_less_often(configure, monkeypatch, trials, seconds, saves):
    """An epoch takes 10 s by this clock, and a checkpoint is wanted every 30 s."""
    now, saved = [0.0], []
    monkeypatch.setattr("models.train.member.time", SimpleNamespace(monotonic=lambda: now[0]))

    def passing(seconds):
        now[0] += seconds

    hooks = models.Hooks(
        should_stop=lambda *_: passing(10 / trials),
        save_checkpoint=lambda _: saved.append(passing(seconds)),
        checkpoint_seconds=29.9,
    )
    config, task = configure(method="mlp", epochs=30), tiny.toy_task()
    models.run_trials([models.TrialSpec(config, task, seed, hooks) for seed in range(trials)])
    assert len(saved) == trials * saves


def test_training_the_word_rows_in_use_equals_training_the_whole_table(undropped, monkeypatch):
    few = undropped(without=["l2"])

    def with_all_words(config, device, texts):
        words = reader.pretrained_for(config, device).words
        every = {reader.WORD_IDS: torch.arange(len(words), device=device), reader.WORD_VECTORS: words.clone()}
        return reader.first_tensors(config, device, texts) | every

    monkeypatch.setattr("models.train.model.first_tensors", with_all_words)
    np.testing.assert_allclose(undropped(without=["l2"]), few, atol=1e-4)


@pytest.mark.both_devices
@pytest.mark.parametrize("count", [1, 2])
def test_a_step_equals_plain_adamw_with_clipping_two_rates_and_no_decay_of_w_and_s(
    configure, task, device, count
):
    shared = {"method": "tara", "train": "top", "schedule": "constant", "warmup": 0, "precision": "fp32"}
    own = [(0.1, 0.01, 0.5, 1e-6), (0.02, 0.05, 0.1, 1e6)][:count]
    names = "lr", "encoder_lr", "weight_decay", "max_grad_norm"
    configs = [configure(**shared, **dict(zip(names, each, strict=True))) for each in own]
    stepping = Stepping([models.TrialSpec(config, task, 0) for config in configs], device)
    gradients, plain, references = stepping.gradients(), [], []
    for member, (fast, slow, decay, _) in zip(stepping.members, own, strict=True):
        start = {name.removeprefix("reader."): each for name, each in member.model.snapshot().items()}
        plain.append({name: start[name] for name in gradients})
        groups = [
            {
                "params": [p],
                "lr": slow if name.startswith(("network.", "head.verbalizer.")) else fast,
                "weight_decay": 0.0 if name in ("head.w", "head.s") else decay,
            }
            for name, p in plain[-1].items()
        ]
        references.append(torch.optim.AdamW(groups))
    for step in range(3):
        for name, gradient in gradients.items():
            drawn = 10**step * torch.randn(gradient.shape)
            gradient.copy_(drawn)
            for tensors, part in zip(plain, drawn, strict=True):
                tensors[name].grad = part.clone()
        for tensors, reference, (*_, norm) in zip(plain, references, own, strict=True):
            torch.nn.utils.clip_grad_norm_(tensors.values(), norm)
            reference.step()
        stepping.optimizer.step()
    for member, tensors in zip(stepping.members, plain, strict=True):
        found = {name.removeprefix("reader."): each for name, each in member.model.snapshot().items()}
        torch.testing.assert_close({name: found[name] for name in tensors}, tensors)


def test_anchors_take_the_steps_of_geoopts_riemannian_adam(configure, task):
    config = configure(method="tml", lr=0.02, schedule="constant", warmup=0, curvature=0.5)
    stepping = Stepping([models.TrialSpec(config, task, 0)], "cpu")
    [gradient] = stepping.gradients()["head.anchors.points"]
    ours = stepping.members[0].model.head.anchors.points
    ball = geoopt.PoincareBall(torch.tensor(0.5, dtype=torch.float64))
    theirs = geoopt.ManifoldParameter(ours.detach().clone(), manifold=ball)
    reference = geoopt.optim.RiemannianAdam([theirs], lr=0.02 * math.sqrt(ours.shape[1]))
    for _ in range(5):
        theirs.grad = gradient.normal_().clone()
        reference.step()
        stepping.optimizer.step()
    torch.testing.assert_close(ours.data, theirs.data, atol=1e-5, rtol=0)


def test_label_smoothing_sets_the_probability_that_training_rows_tend_to(configure, task):
    config = configure(
        method="mlp", label_smoothing=0.3, epochs=300, lr=0.02, without=["l2"], score_epochs=False
    )
    outcome = models.run_trial(config, models.Task(task.labels, *[task.train] * 3), seed=0)
    own = outcome.predictions.probabilities[np.arange(len(task.train.labels)), task.train.labels]
    assert own.mean() == pytest.approx(0.7 + 0.3 / len(task.labels.names), abs=0.02)


def test_the_rate_rises_and_then_follows_its_schedule():
    def shares(schedule):
        return rate_shares(6, Settings("", warmup=0.3, schedule=schedule)).tolist()

    assert shares("linear") == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert shares("constant") == [0.5, 1, 1, 1, 1, 1]
    assert shares("cosine")[2:] == pytest.approx([math.cos(math.pi * k / 8) ** 2 for k in range(4)])
    assert [rate_shares(1, Settings("", warmup=own, schedule="linear"))[0] for own in (0, 1)] == [1, 1]


def test_a_head_fitted_first_starts_where_the_frozen_one_ends(run):
    still = {"train": "all", "encoder_lr": 1e-12, "lr": 1e-12, "epochs": 1}
    frozen = run(method="blend").predictions.probabilities
    np.testing.assert_allclose(run(method="blend", **still).predictions.probabilities, frozen, atol=1e-3)


def test_no_tensor_outlives_its_trial(run, configure):
    def tensors_after(trials):
        for seed in range(trials):
            run(method="tara_tml", train="all", epochs=1, batch_size=48, seed=seed)
        gc.collect()
        return sum(type(thing) in (torch.Tensor, torch.nn.Parameter) for thing in gc.get_objects())

    assert tensors_after(2) == tensors_after(4)
    assert load_pretrained.cache_info().currsize <= 2


def test_a_trial_leaves_the_callers_random_numbers_and_arithmetic_alone(configure, task):
    state = torch.get_rng_state()
    models.run_trial(configure(method="mlp", epochs=1), task, seed=0, device="cpu")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.tensor(1e-30) * 1e-10 > 0


def test_a_method_that_learns_refuses_to_start_without_rows(configure, task):
    empty = dataclasses.replace(task, train=models.Rows([], np.empty(0, np.int64)))
    with pytest.raises(models.ModelError, match="needs training rows"):
        models.run_trial(configure(), empty, seed=0)
    assert models.run_trial(configure(method="zero_shot"), empty, seed=0, device="cpu").labels_used == 0


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")]
)
def test_encoding_halves_a_batch_for_any_kind_of_shortage(error):
    def cramped(rows):
        if len(rows) > 2:
            raise error
        return sum(rows)

    assert sorted(halving(cramped, [[1, 2, 3, 4]])) == [([1, 2], 3), ([3, 4], 7)]
    with pytest.raises(ZeroDivisionError):
        list(halving(lambda rows: 1 / 0, [[1, 2]]))
