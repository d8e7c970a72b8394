"""`decide` and the steadier tunings, on made-up scores in place of trainings."""

import random
from collections import Counter

import pytest

from search.deciding.finals import Final
from search.errors import StudyError
from search.planning.design import Design
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.vocabulary import EndedTrial
from tests.synthetic import steady

SIZES = {"hidden_size": [10, 11, 12, 13]}
GAPS = {10: 0.0, 11: 1.0, 12: 0.0, 13: 0.0}
SPREADS = {10: 0.01, 11: 0.01, 12: 0.1, 13: 3.0}
RATES = {"lr": [0.001, 0.002, 0.003, 0.004]}


def final(score):
    return Final(score, steady(score))


def scored(trial):
    """Size 11 is clearly better, 12 is equivalent after a few rounds, and 13 is too noisy to tell."""
    size, draws = trial.setup.values["hidden_size"], random.Random(trial.id)
    return EndedTrial("ok", (draws.random(),), final=final(draws.gauss(GAPS[size], SPREADS[size])))


def play(study, score=scored, ended=None, shuffle=None, stop_after=None):
    schedule = Schedule(Design.of(load_study(study)), ended or {})
    ran, taken = [], []
    while schedule.pending and len(ran) != stop_after:
        taken = sorted(taken + schedule.take_new())
        ran.append(taken.pop(shuffle.randrange(len(taken)) if shuffle else 0).trial)
        schedule.finish(ran[-1].id, score(ran[-1]))
    return schedule, ran


def deciding(toy, most=20, **keys):
    defaults = {"compare": SIZES, "tune": RATES, "seeds": 1, "decide": {"margin": 0.3, "most": most}}
    return toy.study(**defaults | keys)


def counts(ran, stage):
    return dict(Counter(trial.setup.values["hidden_size"] for trial in ran if trial.stage == stage))


def test_only_undecided_cells_and_their_baseline_get_more_repeats_each_with_its_own_tuning(toy):
    schedule, ran = play(deciding(toy))
    finals = counts(ran, "final")
    assert schedule.is_done and finals[10] == finals[13] == 20 and finals[11] == 4 < finals[12] < 20
    assert counts(ran, "tune") == {size: 4 * count for size, count in finals.items()}
    rows = {(trial.stage, trial.repeat, trial.row_sets["train"].digest) for trial in ran}
    assert len(rows) == len({digest for _, _, digest in rows}) == 2 * 20
    manifest = schedule.described_in(schedule.design.manifest())
    assert [cell.repeats for cell in manifest.cells] == list(finals.values()) and manifest.repeats == 20


@pytest.mark.parametrize("search", [{}, {"share": ["hidden_size"]}, {"finalists": 2}])
def test_the_path_does_not_depend_on_order_or_interruptions(toy, search):
    study = deciding(toy, 12, search=search)
    whole, ran = play(study)
    for stop in (7, len(ran) // 2, len(ran) - 1):
        broken, first = play(study, shuffle=random.Random(stop), stop_after=stop)
        assert not broken.is_done
        resumed, rest = play(study, ended=broken.ended, shuffle=random.Random(1))
        assert list(resumed.slots()) == list(whole.slots()) and len(first) + len(rest) == len(ran)


def test_raising_most_carries_on_where_a_fresh_study_would_be(toy):
    shorter, first = play(deciding(toy, 7))
    longer, rest = play(deciding(toy, 20), ended=shorter.ended)
    whole, ran = play(deciding(toy, 20))
    assert list(longer.slots()) == list(whole.slots()) and len(first) + len(rest) == len(ran)
    assert 11 not in counts(rest, "final")


def test_a_decided_cell_is_still_tuned_for_those_that_share_its_tuning_but_no_longer_tested(toy):
    _, ran = play(deciding(toy, search={"share": {"hidden_size": 11}}))
    assert counts(ran, "tune") == {11: 4 * 20} and counts(ran, "final")[11] == 4


@pytest.mark.parametrize("search", [{}, {"share": {"hidden_size": 11}}, {"finalists": 3}])
def test_the_range_of_the_cost_holds_at_both_ends(toy, search):
    study = deciding(toy, 10, search=search)
    fresh = Schedule(Design.of(load_study(study)), {})
    _, at_once = play(
        study, lambda trial: scored(trial)._replace(final=final(5.0 * trial.setup.values["hidden_size"]))
    )
    _, never = play(
        study,
        lambda trial: scored(trial)._replace(
            final=final((-1) ** trial.repeat * trial.setup.values["hidden_size"])
        ),
    )
    assert fresh.remaining().total() == len(at_once) < len(never) == fresh.remaining(at_most=True).total()


@pytest.mark.parametrize("stage", ["tune", "final"])
def test_a_cell_that_always_fails_is_given_up_after_one_round(toy, stage):
    def score(trial):
        is_broken = trial.setup.values["hidden_size"] == 13 and trial.stage == stage
        return EndedTrial("failed", (), error=trial.id) if is_broken else scored(trial)

    schedule, ran = play(deciding(toy), score)
    assert schedule.is_done and counts(ran, "tune")[13] == 4 * 4 and counts(ran, "final")[10] < 20


def test_a_tuned_once_studys_trials_are_the_first_repeat(toy):
    once, first = play(deciding(toy, decide=None))
    _, rest = play(deciding(toy), ended=once.ended)
    assert {trial.repeat for trial in first} == {0} and min(trial.repeat for trial in rest) == 1


def test_what_cannot_be_decided_is_refused(toy):
    with pytest.raises(StudyError, match="no cell has a baseline"):
        play(toy.study(decide={"margin": 0.1}))
    with pytest.raises(StudyError, match="most is 20, but every cell has at least 30 repeats"):
        play(deciding(toy, search={"repeats": 30}))


def winners(ran):
    return {trial.setup.values["lr"] for trial in ran if trial.stage == "final"}


LUCKY = {0.001: (0.1, 0.9, 0.9), 0.002: (0.9, 0.2, 0.2), 0.003: (0.8, 0.7, 0.7), 0.004: (0.3, 0.3, 0.3)}


def by_seed(trial):
    return EndedTrial("ok", (LUCKY[trial.setup.values["lr"]][trial.seed],))


def test_finalists_run_again_on_other_rows_and_the_best_over_all_its_seeds_wins(toy):
    plain, first = play(toy.study({"shots": 3}, tune=RATES), by_seed)
    _, more = play(toy.study({"shots": 3}, tune=RATES, search={"finalists": 2}), by_seed, plain.ended)
    assert (winners(first), winners(more)) == ({0.002}, {0.003})
    reruns = [trial for trial in more if trial.stage == "tune"]
    assert sorted((t.setup.values["lr"], t.seed) for t in reruns) == [
        (0.002, 1),
        (0.002, 2),
        (0.003, 1),
        (0.003, 2),
    ]
    assert len({trial.row_sets["validation"].digest for trial in [first[0], *reruns]}) == 3


@pytest.mark.parametrize(
    ("failing", "expected"), [({0.003}, 0.002), ({0.002}, 0.003), ({0.002, 0.003}, 0.002)]
)
def test_a_finalist_that_fails_is_out_unless_all_do(toy, failing, expected):
    def score(trial):
        fails = trial.stage == "tune" and trial.seed and trial.setup.values["lr"] in failing
        return EndedTrial("failed", (), error=trial.id) if fails else by_seed(trial)

    assert winners(play(toy.study(tune=RATES, search={"finalists": 2}), score)[1]) == {expected}


def test_a_cut_tuning_still_has_its_finalists_and_early_stopping_spares_them(toy):
    search = {"finalists": 2, "trials": 12, "sampler": "random", "early_stopping": "asha"}
    study = toy.study(tune={"lr": {"low": 1e-4, "high": 0.1}}, search=search)
    schedule = Schedule(Design.of(load_study(study)), {})
    for pending in schedule.take_new()[:3]:
        schedule.start(pending)
        schedule.finish(pending.trial.id, EndedTrial("ok", (pending.trial.setup.values["lr"],)))
    assert len(schedule.cut_tuning()) == 1
    reruns = schedule.take_new()
    assert len(reruns) == 4 and all(schedule.rungs(each.slots[0]) is None for each in reruns)
    assert not schedule.cut_tuning()


def test_another_score_can_pick_the_settings_in_its_own_direction(toy):
    def score(trial):
        rate = trial.setup.values["lr"]
        return EndedTrial("ok", (rate, abs(rate - 0.002)))

    plain, first = play(toy.study(tune=RATES), score)
    _, more = play(toy.study(tune=RATES, search={"tune_on": "brier"}), score, plain.ended)
    assert (winners(first), winners(more)) == ({0.004}, {0.002})
    assert all(trial.stage == "final" for trial in more)


@pytest.mark.parametrize("search", [{}, {"finalists": 2}, {"seeds": 2}])
@pytest.mark.parametrize(("collapsing", "expected"), [({0.003, 0.004}, 0.002), (set(RATES["lr"]), 0.004)])
def test_a_tuning_picks_a_collapsed_candidate_only_if_none_has_learnt(toy, search, collapsing, expected):
    def score(trial):
        rate = trial.setup.values["lr"]
        return EndedTrial("ok", (rate,), collapsed=rate in collapsing)

    assert winners(play(toy.study(tune=RATES, search=search), score)[1]) == {expected}


@pytest.mark.parametrize(("has_collapsed", "expected"), [(True, 0.003), (False, 0.004)])
def test_a_candidate_that_a_collapsed_one_pruned_still_beats_it(toy, has_collapsed, expected):
    def score(trial):
        rate = trial.setup.values["lr"]
        if rate == 0.004 or trial.stage == "final":
            return EndedTrial("ok", (0.0,), collapsed=has_collapsed)
        return EndedTrial("pruned", (rate,))

    assert winners(play(toy.study(tune=RATES, search={"early_stopping": "asha"}), score)[1]) == {expected}
