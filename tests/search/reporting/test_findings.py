import re

import numpy as np
import pytest

from search.comparison import table, winner
from search.reporting.findings import find
from search.store.manifest import read_manifest, write_manifest
from search.store.results import Results
from tests.synthetic import LR, Scored, build, decided

NOISE = np.random.default_rng(0).normal(0, 0.01, (32, 6))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def findings(path, axes, means, **fields):
    folder = build(path, axes, lambda trial: means[trial.cell] + NOISE[trial.cell, trial.seed % 6], **fields)
    return find(table(folder).analysis)


@pytest.mark.parametrize(
    ("metric", "best", "up", "down"), [("accuracy", "b", "better", "worse"), ("nll", "c", "worse", "better")]
)
def test_each_cell_is_told_with_its_verdict_in_the_metrics_direction(tmp_path, metric, best, up, down):
    found = findings(tmp_path, {"method": list("abcd")}, [0.5, 0.7, 0.3, 0.502], metrics=[metric])
    text = " ".join(found.results)
    assert found.results[0].endswith(f"({best}), ahead of every rival.")
    assert f"is {up} than that of the baseline (method=a) in 1 of 3 comparisons: b (+0.200 [0.1" in text
    assert f"is {down} than that of the baseline (method=a) in 1 of 3 comparisons: c (-0.200 [-0.2" in text
    assert "nor to equal that of the baseline (method=a) in 1 of 3 comparisons: d." in text


def test_noise_is_called_neither_a_difference_nor_equality(tmp_path):
    text = " ".join(findings(tmp_path, {"method": list("abc")}, [0.5, 0.503, 0.501]).results)
    assert "it is undecided against all 2 rivals" in text
    assert "is shown neither to differ from nor to equal" in text
    assert "etter than" not in text


def test_one_seed_claims_no_lead(tmp_path):
    found = findings(tmp_path, {"method": list("ab")}, [0.1, 0.9], seeds=1)
    assert "It was not tested against a." in found.results[0]
    assert found.cautions[0].startswith("One seed is too few")


def test_many_groups_are_summed_up_for_each_data_set(tmp_path):
    axes = {"dataset": ["x", "y"], "shots": [5, 10, 50, 100], "method": list("ab")}
    found = findings(tmp_path, axes, [0.3, 0.6] * 4 + [0.6, 0.3] * 4)
    assert found.results[0].startswith(
        "On x, the best mean accuracy belongs to b at 5, 10, 50 and 100 shots."
    )
    assert found.results[1].startswith("On y, the best mean accuracy belongs to a")


def test_ablations_and_inits_are_judged_with_all_else_equal(tmp_path):
    axes = {"method": ["prompt", "tara"], "init": ["eye", "xavier"], "without": [["orth"], []]}
    found = findings(tmp_path, axes, [0.1, 0.5, 0.7, 0.5, 0.7], unread={"prompt": ["init", "without"]})
    (terms,) = [each for each in found.results if "all terms" in each or "whole loss" in each]
    assert terms.startswith("Do the loss terms matter? Yes: against all terms, −orth is worse (-0.200")
    (init,) = [each for each in found.results if "init" in each]
    assert init.startswith("Does the init matter? Not shown either way")


def test_an_ablation_that_its_average_hides_is_told(tmp_path):
    axes = {"method": ["prompt", "tara", "tml"], "without": [[], ["orth"]]}
    found = findings(tmp_path, axes, [0.1, 0.7, 0.4, 0.7, 0.8], unread={"prompt": ["without"]})
    (told,) = [each for each in found.results if "whole loss" in each]
    assert told.startswith(
        "The accuracy is better than that of the whole loss in 1 of 2 comparisons: tml −orth"
    )


def test_an_equivalence_is_found_once_and_every_finding_is_a_sentence(tmp_path):
    axes = {"method": ["prompt", "tara"], "shots": [5, 20], "without": [[], ["orth"]]}
    scores = np.array([0.3] * 2 + [0.6] * 4)[:, None] + np.random.default_rng(0).normal(0, 0.001, (6, 40))
    results = find(
        table(decided(tmp_path, axes, scores, 0.05, 8, unread={"prompt": ["without"]})).analysis
    ).results
    assert [each for each in results if "±0.05 of" in each] == [
        "Do the loss terms matter? No: on average, −orth is within ±0.05 of all terms."
    ]
    assert sum("is better" in each for each in results) == 1
    assert {each.split()[0] for each in results} == {"At", "The", "Do", "Choosing"}


def test_a_variant_named_by_a_number_is_told_from_the_shots(tmp_path):
    axes = {"variant": ["5", "100"], "method": ["tara"], "shots": [5, 100]}
    results = findings(tmp_path, axes, [0.5, 0.5, 0.5, 0.9]).results
    assert any(": variant=100 at 100 shots (+0.400" in each for each in results)


def test_a_joint_nll_that_was_bought_with_nll_is_called_out(tmp_path):
    def score(trial):
        noise = NOISE[trial.cell, trial.seed]
        return Scored(
            {"accuracy": 0.5 + noise, "joint_nll": 5 - trial.cell + noise, "nll": 1 + trial.cell + noise}
        )

    found = find(table(build(tmp_path, {"method": ["mlp", "epinet"]}, score, report=["joint_nll"])).analysis)
    assert (
        "joint NLL is better than that of the baseline in 1 of 1 comparison: epinet (-1.000"
        in found.results[-1]
    )
    assert found.cautions[-1].endswith("worse than the baseline's for epinet.")


@pytest.mark.parametrize(("best_lr", "warned"), [(1.0, True), (0.003, False)])
def test_a_winner_at_the_edge_of_its_range_gets_a_warning(tmp_path, best_lr, warned):
    folder = build(tmp_path, {}, lambda trial: -abs(np.log(trial.tuned["lr"] / best_lr)), space=LR, trials=60)
    assert any("lr sits at the high edge" in text for text in find(table(folder).analysis).cautions) == warned


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_luck_of_a_single_tuning_is_owned_up_to(tmp_path, repeats):
    found = findings(tmp_path, {"method": list("ab")}, [0.4, 0.6], space=LR, trials=2, repeats=repeats)
    assert any("tuned once" in text for text in found.cautions) == (repeats == 1)


def test_cells_that_read_no_labels_compete_with_those_at_fixed_shots(tmp_path):
    means, axes = [0.47, 0.4, 0.63], {"variant": ["plain", "worded", "probe"]}
    folder = build(tmp_path, axes, lambda t: means[t.cell] + NOISE[t.cell, t.seed], fixed={"shots": 20})
    manifest = read_manifest(folder)
    del manifest.cells[0].settings["shots"], manifest.cells[1].settings["shots"]
    write_manifest(folder, manifest)
    comparison = table(folder)
    results = find(comparison.analysis).results
    assert results[0].startswith("The best mean accuracy is 0.630")
    assert results[-1] == "Choosing on validation rows alone picks probe."
    assert "Winner on validation rows: variant=probe." in comparison.page.notes
    rows = comparison.to_arrow().to_pylist()
    assert [(row["rank"], row["winner"]) for row in rows] == [(None, False), (None, False), ("best", True)]
    assert re.findall(r"textbf\{(.*?)\}", comparison.render("latex")) == ["63.0"]
    assert re.findall(r"\*\*([\d.]+)", comparison.render("md")) == ["0.630"]
    assert winner(Results(folder))[0] == 2


def test_a_zero_shot_cell_leads_only_at_the_shots_where_it_is_ahead(tmp_path):
    axes = {"method": ["zero_shot", "a"], "shots": [1, 20]}
    results = findings(tmp_path, axes, [0.5, 0.3, 0.7], unread={"zero_shot": ["shots"]}).results
    assert re.match(r"At 1 shot, the best mean accuracy is 0.500 .*\(zero_shot\)", results[0])
    assert re.match(r"At 20 shots, the best mean accuracy is 0.700 .*\(a\)", results[1])
    assert results[-1].endswith("picks zero_shot at 1 shot; a at 20 shots.")
