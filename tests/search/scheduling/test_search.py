"""The schedule and Optuna, on made-up objectives in place of trainings."""

import math
import random
import statistics
from itertools import pairwise

import pytest

from search.planning.design import Design
from search.scheduling.cell_search import Rungs
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.study.spec import EarlyStopping
from search.vocabulary import EndedTrial

SAMPLERS = ("tpe", "random", "qmc", "cmaes", "gp", "nsga2")
RATES = {"lr": {"low": 1e-5, "high": 1e-1, "log": True}, "weight_decay": {"low": 0, "high": 1}}


def bowl(values):
    return (-((math.log10(values["lr"]) + 2.5) ** 2) - 4 * (values["weight_decay"] - 0.3) ** 2,)


def play(study, objective=bowl, ended=None, points=None, shuffle=None, stop_after=None):
    """Ends trials in the schedule's order, or in a shuffled one. Gives the schedule and what ran."""
    schedule = Schedule(Design.of(load_study(study)), ended or {}, points)
    ran, taken = [], []
    while schedule.pending and len(ran) != stop_after:
        taken += schedule.take_new()
        taken.sort()
        trial = taken.pop(shuffle.randrange(len(taken)) if shuffle else 0).trial
        scores = objective(trial.setup.values)
        schedule.finish(trial.id, EndedTrial("ok" if scores else "failed", scores, (), 3))
        ran.append(trial)
    return schedule, ran


def tuned(ran):
    return [trial.setup.values for trial in ran if trial.stage == "tune"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_path_does_not_depend_on_order_or_interruptions(toy, sampler):
    study = toy.study(tune=RATES, compare={"shots": [2, 3]}, search={"sampler": sampler, "trials": 10})
    whole, ran = play(study)
    assert len(ran) == len({trial.id for trial in ran}) == 2 * (10 + 2)
    broken, first = play(study, shuffle=random.Random(0), stop_after=11)
    resumed, rest = play(study, ended=broken.ended, shuffle=random.Random(1))
    assert list(resumed.slots()) == list(whole.slots())
    assert len(first) + len(rest) == len(ran)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_larger_budget_carries_on_from_the_smaller(toy, sampler):
    smaller, _ = play(toy.study(tune=RATES, search={"sampler": sampler, "trials": 6}))
    _, ran = play(toy.study(tune=RATES, search={"sampler": sampler, "trials": 9}), ended=smaller.ended)
    assert len(tuned(ran)) == 3


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", "gp"])
def test_a_sampler_learns_from_what_it_is_told(toy, sampler):
    _, ran = play(toy.study(tune=RATES, search={"sampler": sampler, "trials": 24 if sampler == "gp" else 48}))
    scores = [bowl(values)[0] for values in tuned(ran)]
    # The median of points at random is about -1.8. A sampler keeps exploring, so its mean says little.
    assert statistics.median(scores[len(scores) // 2 :]) > -0.8 and max(scores) > -0.1


def test_a_long_search_forgets_all_but_its_best_and_latest_trials(toy, monkeypatch):
    for name, value in {"_MOST_REMEMBERED": 24, "_BEST": 4, "_LATEST": 12}.items():
        monkeypatch.setattr(f"search.scheduling.sampler.{name}", value)
    study = toy.study(tune=RATES, search={"trials": 80})
    broken, first = play(study, stop_after=70)
    known = broken._searches[0, 0]._sampler._study
    assert len(known.trials) <= 24 + 4
    assert known.best_value == max(bowl(values)[0] for values in tuned(first)[:68])
    resumed, _ = play(study, ended=broken.ended)
    assert list(resumed.slots()) == list(play(study)[0].slots())


def test_all_cells_open_on_the_same_spread_of_points(toy):
    _, ran = play(toy.study(tune=RATES, compare={"shots": [2, 3]}, search={"trials": 4}))
    rates = [[values["lr"] for values in tuned(ran) if values["shots"] == shots] for shots in (2, 3)]
    assert rates[0] == rates[1]
    assert sorted(math.floor(math.log10(rate)) for rate in rates[0]) == [-5, -4, -3, -2]


@pytest.mark.parametrize(("generation", "trials"), [(4, 4), (4, 8), (1, 8), (16, 16)])
def test_a_lone_dimension_opens_on_evenly_spaced_points(toy, generation, trials):
    study = toy.study(tune={"lr": RATES["lr"]}, search={"trials": trials, "generation": generation})
    _, ran = play(study, lambda values: (values["lr"],))
    places = sorted(math.log10(values["lr"]) for values in tuned(ran))
    assert [b - a for a, b in pairwise(places)] == pytest.approx([4 / trials] * (trials - 1), abs=1e-4)


@pytest.mark.parametrize("sampler", [*SAMPLERS, "grid"])
def test_a_space_of_four_points_takes_four_trainings(toy, sampler):
    tune = {"lr": [0.1, 0.01], "weight_decay": [0.1, 0.3]}
    _, ran = play(toy.study(tune=tune, search={"sampler": sampler, "trials": 10}))
    assert len(tuned(ran)) == 4
    assert (ran[-1].setup.values["lr"], ran[-1].setup.values["weight_decay"]) == (0.01, 0.3)


def test_no_point_is_tried_twice_in_a_small_space(toy):
    tune = {"lr": [0.1, 0.01, 0.001], "weight_decay": {"low": 0, "high": 0.3, "step": 0.1}}
    _, ran = play(toy.study(tune=tune, search={"trials": 11}))
    assert len({(values["lr"], values["weight_decay"]) for values in tuned(ran)}) == 11


def test_structure_can_be_tuned_and_conditions_hold(toy):
    tune = {
        "method": ["tara", "epinet"],
        "shots": [2, 4],
        "init": ["eye", "xavier"],
        "without": [[], ["orth"]],
        "index_size": {"low": 1, "high": 100, "log": True},
        "batch_size": {"choices": [4, 8], "when": {"shots": 4}},
    }
    _, ran = play(toy.study(tune=tune, search={"sampler": "random", "trials": 30}), lambda values: (0.0,))
    found = tuned(ran)
    assert {values["batch_size"] for values in found if values["shots"] == 2} == {32}
    assert {values["batch_size"] for values in found if values["shots"] == 4} == {4, 8}
    assert {values.get("init") for values in found} == {"eye", "xavier", None}
    assert ["orth"] in [values["without"] for values in found]
    assert len({values.get("index_size") for values in found}) > 5


def test_a_loss_is_minimised_and_a_second_metric_changes_nothing(toy):
    def losses(values):
        return -bowl(values)[0], values["lr"]

    _, alone = play(toy.study(tune=RATES, metric="nll"), lambda values: losses(values)[:1])
    _, both = play(toy.study(tune=RATES, metric=["nll", "accuracy"]), losses)
    assert [trial.id for trial in alone] == [trial.id for trial in both]
    assert alone[-1].setup.values == max(tuned(alone), key=bowl)


def test_nsga2_weighs_every_metric(toy):
    study = toy.study(tune=RATES, metric=["accuracy", "joint_nll"], search={"sampler": "nsga2", "trials": 32})
    paths = [tuned(play(study, lambda v, sign=sign: (*bowl(v), sign * v["lr"]))[1]) for sign in (1, -1)]
    assert paths[0][:8] == paths[1][:8] and paths[0] != paths[1]


def test_a_failed_trial_is_never_the_winner(toy):
    study = toy.study(tune={"lr": [0.1, 0.01, 0.001]})
    _, ran = play(study, lambda values: () if values["lr"] == 0.1 else (values["lr"],))
    assert ran[-1].setup.values["lr"] == 0.01
    assert [trial.stage for trial in play(study, lambda values: ())[1]] == ["tune"] * 3


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_a_sampler_keeps_away_from_where_trials_fail(toy, sampler):
    study = toy.study(tune={"lr": RATES["lr"]}, search={"sampler": sampler, "trials": 24})
    _, ran = play(study, lambda v: () if v["lr"] > 2.5e-3 else (-((math.log10(v["lr"]) + 4) ** 2),))
    # Chance would put 40% of the 16 there.
    assert sum(values["lr"] > 2.5e-3 for values in tuned(ran)[8:]) <= 4


def test_a_candidate_is_judged_by_the_mean_of_its_seeds(toy):
    scores = {0.1: [0.9, 0.1], 0.2: [0.6, 0.6]}
    _, ran = play(
        toy.study(tune={"lr": [0.1, 0.2]}, search={"seeds": 2}), lambda v: ((scores[v["lr"]] or [0]).pop(),)
    )
    assert (len(tuned(ran)), ran[-1].setup.values["lr"]) == (4, 0.2)


def test_each_repeat_tunes_afresh_and_has_its_own_finals(toy):
    _, ran = play(toy.study(tune=RATES, search={"trials": 4, "repeats": 3}))
    finals = [trial for trial in ran if trial.stage == "final"]
    assert len(finals) == 6 and len({trial.setup.values["lr"] for trial in finals}) == 3


def test_cells_can_share_one_tuning(toy):
    search = {"trials": 4, "share": {"shots": 3}}
    _, ran = play(
        toy.study(tune=RATES, compare={"method": ["mlp", "tara"], "shots": [2, 3, 4]}, search=search)
    )
    assert [values["shots"] for values in tuned(ran)] == [3] * 8
    assert len([trial for trial in ran if trial.stage == "final"]) == 12
    assert {t.setup.values["lr"] for t in ran if t.stage == "final"} == {max(tuned(ran), key=bowl)["lr"]}


def test_final_trials_go_seed_by_seed_across_cells(toy):
    _, ran = play(toy.study(compare={"shots": [2, 3, 4]}, seeds=[7, 1]))
    assert [trial.seed for trial in ran] == [7, 7, 7, 1, 1, 1]


def test_cutting_the_tuning_leaves_every_cell_the_same_budget(toy):
    schedule = Schedule(Design.of(load_study(toy.study(tune=RATES, compare={"shots": [2, 3]}))), {})
    for step in range(99):
        if step == 11:
            assert len(schedule.cut_tuning()) == 4
        if pending := min(schedule.pending.values(), default=None):
            schedule.start(pending)
            schedule.finish(pending.trial.id, EndedTrial("ok", bowl(pending.trial.setup.values), (), 3))
    stages = [(slot.cell, slot.stage) for slot in schedule.slots()]
    assert stages == [(cell, stage) for cell in (0, 1) for stage in ["tune"] * 6 + ["final"] * 2]
    assert not schedule.pending


def test_the_cutoff_is_the_quantile_of_rivals_that_reached_the_rung():
    curves = [[0.1], [0.2], [0.4, 0.5, 0.3], [0.7, 0.6, 0.8]]
    rivals = Rungs(EarlyStopping(), dict(zip("abcd", curves, strict=True)))
    for epochs, cutoff in {1: 0.4, 3: 0.5 + 2 / 3 * 0.3}.items():
        assert rivals.should_stop("new", epochs, cutoff - 1e-6)
        assert not rivals.should_stop("new", epochs, cutoff + 1e-6)
    assert not rivals.should_stop("new", 2, 0.0) and not rivals.should_stop("new", 9, 0.0)


def test_trials_that_run_together_are_judged_by_those_before_them():
    rivals = Rungs(EarlyStopping(), {})
    merits = {"a": 0.5, "b": 0.1, "c": 0.2, "d": 0.6}
    assert [name for name, merit in merits.items() if rivals.should_stop(name, 1, merit)] == ["c"]
