"""The output keeps Optuna's points, so a later Optuna cannot change a tuning that has begun."""

import json
import logging
import shutil
import statistics

import optuna
import pytest

import search
from search.planning.design import Design
from search.scheduling import sampler as sampler_module
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.vocabulary import EndedTrial
from tests.search.scheduling.test_search import RATES, SAMPLERS, bowl, play, tuned


@pytest.fixture
def upgrade_optuna(monkeypatch):
    """From then on every sampler draws other numbers."""
    real = sampler_module._sampler
    return lambda: monkeypatch.setattr(
        sampler_module, "_sampler", lambda search, seed, lasting: real(search, seed // 2, lasting // 2)
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_stored_points_lead_on_to_the_path_of_an_unbroken_search(toy, sampler):
    def study(trials):
        return toy.study(tune=RATES, search={"sampler": sampler, "trials": trials})

    first, _ = play(study(10))
    resumed, ran = play(study(14), ended=first.ended, points=first.points)
    assert len(tuned(ran)) == 4 and list(resumed.slots()) == list(play(study(14))[0].slots())


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_another_optuna_goes_on_from_the_points_that_were_tried(toy, upgrade_optuna, sampler):
    def study(trials):
        return toy.study(tune=RATES, search={"sampler": sampler, "trials": trials})

    first, before = play(study(10))
    upgrade_optuna()
    assert len(tuned(play(study(14), ended=first.ended)[1])) > 4
    schedule = Schedule(Design.of(load_study(study(14))), first.ended, first.points)
    assert [pending.slots[0].number for pending in schedule.take_new()] == [10, 11]
    told = schedule._searches[0, 0]._sampler._study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    assert sorted(trial.value for trial in told) == sorted(bowl(values)[0] for values in tuned(before)[:8])


def test_a_new_seed_after_an_upgrade_trains_only_that_seed(toy, upgrade_optuna):
    keys = {"tune": RATES, "compare": {"shots": [2, 3]}, "search": {"trials": 6, "sampler": "random"}}
    toy.run(toy.study(**keys))
    upgrade_optuna()
    planned = search.plan(toy.study(seeds=3, **keys), toy.out)
    assert planned.trials - planned.done == toy.run(toy.study(seeds=3, **keys)).trained == 2
    assert toy.run(toy.study(seeds=4, **keys)).trained == 2


def test_another_sampler_seed_is_not_answered_with_the_old_points(toy):
    toy.run(toy.study(tune=RATES, search={"trials": 3}))
    study = toy.study(tune=RATES, search={"trials": 3, "seed": 1})
    toy.run(study)
    toy.run(study, toy.folder / "fresh")
    assert toy.scores() == toy.scores(toy.folder / "fresh")


@pytest.mark.parametrize("sampler", ["cmaes", "gp", "nsga2"])
def test_pruned_trials_teach_the_sampler_as_finished_ones_do(toy, sampler):
    design = Design.of(load_study(toy.study(tune=RATES, search={"sampler": sampler, "trials": 16})))

    def path(status_of_poor):
        schedule, scores = Schedule(design, {}), []
        while schedule.pending and (trial := min(schedule.pending.values()).trial).stage == "tune":
            scores += bowl(trial.setup.values)
            schedule.finish(
                trial.id, EndedTrial(status_of_poor if scores[-1] < -1 else "ok", (scores[-1],), (), 1)
            )
        return scores

    assert path("pruned") == path("ok") and statistics.median(path("ok")[:8]) < -0.5


def test_optunas_logging_is_left_as_it_was(toy):
    before, handlers = optuna.logging.get_verbosity(), list(logging.getLogger("optuna").handlers)
    optuna.logging.set_verbosity(logging.DEBUG)
    try:
        toy.run(toy.study(tune=RATES, search={"trials": 2}))
        search.history(toy.out, toy.folder / "history.db")
        assert optuna.logging.get_verbosity() == logging.DEBUG
        assert logging.getLogger("optuna").handlers == handlers
    finally:
        optuna.logging.set_verbosity(before)


def test_the_plan_says_what_cmaes_would_draw_at_random(toy):
    def notes(tune, sampler="cmaes"):
        return " ".join(search.plan(toy.study(tune=tune, search={"sampler": sampler, "trials": 4})).warnings)

    choices = {"lr": [0.1, 0.01, 0.001], "weight_decay": [0.0, 0.1, 0.2]}
    assert "draws lr, weight_decay at random, which makes it the same as `random`" in notes(choices)
    assert "draws weight_decay at random." in notes(choices | {"lr": RATES["lr"]})
    assert "at random" not in notes(RATES) + notes(choices, "tpe")


def test_stored_points_follow_an_encoder_that_was_moved(toy):
    def study(second, seeds):
        tune = RATES | {"encoder": [toy.encoder, second]}
        return toy.study(tune=tune, seeds=seeds, search={"trials": 6})

    shutil.copytree(toy.encoder, toy.folder / "other")
    config = toy.folder / "other" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_dropout_prob": 0.25}))
    toy.run(study("./other", 2))
    (toy.folder / "other").rename(toy.folder / "moved")
    assert toy.run(study("./moved", 3)).trained == 1


def test_the_points_of_a_grid_are_not_taken_for_optunas(toy):
    def study(trials):
        return toy.study(tune={"lr": [n / 100 for n in range(1, 9)]}, search={"trials": trials})

    toy.run(study(8))
    toy.run(study(4))
    toy.run(study(4), toy.folder / "fresh")
    assert toy.scores() == toy.scores(toy.folder / "fresh")
