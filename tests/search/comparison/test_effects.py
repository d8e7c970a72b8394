"""The effect of each axis, averaged over the others."""

import numpy as np
import pytest

from search.comparison import table
from search.comparison.effects import effects
from search.comparison.judge import Judge
from search.comparison.sweep import Sweep
from search.deciding.rule import Rule
from search.errors import StudyError
from search.store.manifest import Decide
from tests.synthetic import build, classifier, decided, interval_of, steady_finals

NOISE = np.random.default_rng(0).normal(0, 0.01, (64, 40))
NESTED = {"method": ["prompt", "tara", "epinet"], "shots": [5, 20], "init": ["gaussian", "eye"]}
NESTED |= {"without": [["orth"], []], "index_size": [1, 30]}
UNREAD = {"prompt": ["init", "without", "index_size"], "tara": ["index_size"], "epinet": ["init", "without"]}


def effects_of(folder, **options):
    rows = table(folder, view="effects", **options).to_arrow().to_pylist()
    return {(row["axis"], row["value"]): row for row in rows}


def effects_with(sweep, scores):
    """As if the sweep's trials had these scores."""
    judge, finals = Judge(sweep), list(map(steady_finals, scores))
    judge.finals = lambda metric, cell: finals[cell]
    return effects(judge, range(len(scores)), {}, "accuracy")


def test_each_effect_is_the_paired_difference_of_two_means_over_the_cells_that_read_the_axis(tmp_path):
    scores = {}

    def score(trial):
        scores.setdefault(trial.cell, (trial.axes, []))[1].append(0.5 + NOISE[trial.cell, trial.seed])
        return scores[trial.cell][1][-1]

    found = effects_of(build(tmp_path, NESTED, score, unread=UNREAD))
    references = {"method": "prompt", "shots": 5, "init": "gaussian", "without": [], "index_size": 1}
    wanted = [
        ("method", "tara"),
        ("method", "epinet"),
        ("shots", 20),
        ("init", "eye"),
        ("without", ["orth"]),
        ("index_size", 30),
    ]
    assert len(found) == len(wanted)
    for (axis, value), row in zip(wanted, found.values(), strict=True):
        own, other = (
            np.mean([seeds for axes, seeds in scores.values() if axes[axis] == each], axis=0)
            for each in (value, references[axis])
        )
        expected = interval_of(own - other, 0.05 / len(wanted))
        assert (row["effect_low"], row["effect_high"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("axis", "values", "said"),
    [("shots", [5, 50], "at 5 shots but -0."), ("dataset", ["x", "y"], "on x but -0.")],
)
def test_an_effect_that_changes_sign_is_never_averaged_away_in_silence(tmp_path, axis, values, said):
    def score(trial):
        lift = 0.1 if trial.axes[axis] == values[0] else -0.1
        return 0.5 + lift * (trial.axes["init"] == "eye") + NOISE[trial.cell, trial.seed]

    folder = build(tmp_path, {axis: values, "init": ["gaussian", "eye", "xavier"]}, score)
    found = effects_of(folder)
    assert (
        found["init", "eye"]["verdict"] == "unclear"
        and found["init", "eye"]["positive_at"] == f"{axis}={values[0]}"
    )
    assert [found["init", value]["changes_sign"] for value in ("eye", "xavier")] == [True, False]
    (line,) = [each for each in table(folder, view="effects").page.answer if "the init" in each]
    assert (
        line.startswith("Does the init matter? Yes: against gaussian, eye changes sign (+0.") and said in line
    )


@pytest.mark.parametrize(
    ("gap", "spread", "answer"),
    [
        (0.2, 1, "Yes: against gaussian, eye is better (+0."),
        (0, 0.3, "No: on average, eye is within ±0.02"),
        (0, 20, "Not shown"),
    ],
)
def test_whether_the_init_matters_gets_one_line(tmp_path, gap, spread, answer):
    scores = 0.5 + np.array([0, gap, 0, gap])[:, None] + spread * NOISE[:4]
    folder = decided(tmp_path, {"shots": [5, 20], "init": ["gaussian", "eye"]}, scores, 0.02, 12)
    lines = table(folder, view="effects").page.answer
    assert sum(line.startswith(f"Does the init matter? {answer}") for line in lines) == 1


def test_mere_noise_over_many_data_sets_and_shots_is_not_said_to_change_sign(tmp_path):
    axes = {"dataset": list("abcd"), "shots": [1, 2, 3, 4, 5], "init": list("xyz")}
    sweep, rng = Sweep(build(tmp_path, axes, lambda trial: 0.5, seeds=5)), np.random.default_rng(0)
    for _ in range(20):
        scores = rng.normal(0.5, 0.02, (60, 1, 5))
        assert not any(each.reversal for each in effects_with(sweep, scores))


def test_more_repeats_on_the_same_rows_are_not_taken_for_evidence(tmp_path):
    def score(trial):
        return classifier(lambda _: 1 + 0.01 * trial.cell, rows=100, seed_noise=0, world=trial.repeat % 3)(
            trial
        )

    folder, fewer = (
        build(tmp_path / str(n), {"init": list("ab")}, score, seeds=1, repeats=n, data={"folds": 3}, rows=100)
        for n in (90, 30)
    )
    (line,) = table(folder, view="effects").page.answer
    assert line.endswith("is still possible.") and effects_of(folder)["init", "b"]["effect"] > 0
    widths = [
        each["effect_high"] - each["effect_low"] for f in (folder, fewer) for each in effects_of(f).values()
    ]
    assert widths[0] == pytest.approx(widths[1]) and widths[0] > 0.03
    with pytest.raises(StudyError, match="no --percent"):
        table(folder, view="effects", percent=True).render()


def test_one_seed_or_one_cell_gives_no_false_certainty(tmp_path):
    one_seed = table(
        build(tmp_path / "a", {"init": ["a", "b"]}, lambda trial: trial.cell, seeds=1), view="effects"
    )
    assert one_seed.to_arrow()["effect_low"].to_pylist() == [None] and "Untested" in one_seed.render()
    one_cell = table(build(tmp_path / "b", {}, lambda trial: 0.5), view="effects")
    assert "No two finished cells" in one_cell.render() and one_cell.render("csv").startswith("axis,value,")


def test_intervals_hold_when_cells_stop_at_different_repeats(tmp_path):
    axes = {"method": ["base", "ours"], "shots": [5, 20], "init": ["a", "b", "c"]}
    sweep = Sweep(decided(tmp_path, axes, NOISE[:8] * 100, 1e-9, 20, unread={"base": ["init"]}, rows=10**6))
    truth = np.array([0, 0, 0.5, 1, 1.5, 0, 1, 2])
    rng, rule, missed = np.random.default_rng(1), Rule(Decide(margin=1, most=20), 6), []
    for _ in range(300):
        scores = truth[:, None, None] + rng.normal(0, 0.5, (8, 20, 1)) + rng.normal(0, 1, (1, 20, 1))
        for cell in range(2, 8):
            look = rule.latest_look(steady_finals(scores[cell]), steady_finals(scores[int(cell > 4)]), 20)
            scores[cell, look.repeats :] = np.nan
        low, high = np.array([each.average.ends for each in effects_with(sweep, scores)]).T
        missed.append(((low > [1, 0, 0.75, 1.5]) | (high < [1, 0, 0.75, 1.5])).any())
    assert np.mean(missed) < 0.05 and (high - low).max() < 10
