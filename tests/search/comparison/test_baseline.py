import pytest

from search.comparison import table
from search.deciding.baselines import own_baselines
from search.errors import StudyError
from search.store.manifest import read_manifest, write_manifest
from tests.synthetic import build

UNREAD = {"mlp": ["index_size"], "zero_shot": ["shots"]}


def baselines(path, axes, chosen=None, **fields):
    folder = build(path, axes, lambda trial: 0.1 * trial.cell, seeds=2, unread=UNREAD, **fields)
    rows = table(folder, baseline=chosen).to_arrow().to_pylist()
    return {tuple(row[name] for name in axes): row["baseline"] for row in rows}


def test_a_baseline_has_the_cells_own_values_on_other_axes_and_its_data_set(tmp_path):
    axes = {"dataset": ["x", "y"], "method": ["a", "b"], "shots": [5, 10]}
    found = baselines(tmp_path, axes, baseline={"method": "b"})
    assert found["y", "a", 10] == "dataset=y, method=b, shots=10"
    assert found["x", "a", 5] == "dataset=x, method=b, shots=5"
    assert found["x", "b", 5] is None


@pytest.mark.parametrize("baseline", [{"method": "mlp"}, {"method": "mlp", "index_size": 10}])
def test_a_baseline_is_matched_only_on_the_axes_that_it_reads(tmp_path, baseline):
    found = baselines(tmp_path, {"method": ["epinet", "mlp"], "index_size": [1, 10]}, baseline=baseline)
    assert found == {("epinet", 1): "method=mlp", ("epinet", 10): "method=mlp", ("mlp", None): None}


def test_a_cell_that_does_not_read_the_baselines_axis_is_not_compared(tmp_path):
    found = baselines(
        tmp_path, {"method": ["epinet", "mlp"], "index_size": [1, 10]}, baseline={"index_size": 1}
    )
    assert found == {("epinet", 1): None, ("epinet", 10): "method=epinet, index_size=1", ("mlp", None): None}


def test_a_default_that_an_axis_cannot_change_does_not_hide_the_baseline(tmp_path):
    axes = {"method": ["mlp", "tara"], "without": [[], ["orth"]]}
    folder = build(tmp_path, axes, lambda trial: 0.5, unread={"mlp": ["without"]}, fixed={"without": []})
    assert table(folder, where={"without": "orth"}).to_arrow()["baseline"].to_pylist() == [None, "method=mlp"]


def test_a_variant_that_fixes_its_shots_meets_the_baseline_at_as_many(tmp_path):
    axes = {"variant": ["plain", "own"], "shots": [5, 10]}
    folder = build(tmp_path, axes, lambda trial: 0.5, unread={"own": ["shots"]}, fixed={"shots": 10})
    assert table(folder).to_arrow()["baseline"].to_pylist()[-1] == "variant=plain, shots=10"


def test_a_cell_with_no_shots_meets_the_baseline_at_its_first_and_the_table_says_so(tmp_path):
    found = baselines(tmp_path, {"method": ["a", "zero_shot"], "shots": [5, 10]})
    assert found["zero_shot", None] == "method=a, shots=5"
    assert "A cell with no shots is compared at the first value" in table(tmp_path).render("md")
    differences = table(tmp_path, columns="shots").page.grids[1]
    assert [bool(entry.text) for entry in differences.rows[1]] == [True, True, False]


@pytest.mark.parametrize(
    ("axes", "named"),
    [
        (
            {"shots": [5, 10], "init": ["eye", "xavier"], "method": ["b", "a"]},
            "method=b, and within it init=eye",
        ),
        ({"method": ["b", "a"], "variant": ["plain", "ours"]}, "variant=plain, and within it method=b"),
        ({"dataset": ["x", "y"], "shots": [5, 10], "without": [[], ["l2"]]}, "without=none"),
        ({"method": ["a"], "shots": [5, 10]}, "shots=5"),
    ],
)
def test_with_no_baseline_stated_the_first_value_serves_and_the_table_says_so(tmp_path, axes, named):
    baselines(tmp_path, axes)
    page = table(tmp_path).page
    assert f"the baseline ({named})" in page.answer[0] and "names no baseline" in " ".join(page.notes)


def test_with_no_baseline_stated_each_cell_but_the_first_of_its_group_has_one(tmp_path):
    axes = {"method": ["tara", "epinet"], "shots": [5, 20], "init": list("abc"), "without": [[], ["orth"]]}
    folder = build(tmp_path, axes, lambda trial: 0.5, unread={"epinet": ["init", "without"]})
    rows, manifest = table(folder).to_arrow().to_pylist(), read_manifest(folder)
    for row in rows:
        is_first = (row["init"], row["without"]) == ("a", "none")
        first = f"method=tara, shots={row['shots']}, init=a, without=none"
        assert row["baseline"] == (None if is_first else first)
    assert list(own_baselines(manifest.cells, axes, {})) == [
        n for n, row in enumerate(rows) if row["baseline"]
    ]


def test_an_option_replaces_the_studys_baseline(tmp_path):
    found = baselines(tmp_path, {"shots": [5, "all"]}, {"shots": "all"}, baseline={"shots": 5})
    assert found == {("5",): "shots=all", ("all",): None}


@pytest.mark.parametrize("chosen", [{"dataset": "x"}, {"method": "a,b"}, {"method": "c"}])
def test_a_baseline_that_cannot_be_one_is_refused(tmp_path, chosen):
    with pytest.raises(StudyError, match=r"data set|one value|unknown value"):
        baselines(tmp_path, {"dataset": ["x", "y"], "method": ["a", "b"]}, chosen)


def test_a_cell_stands_for_all_the_values_that_come_to_it(tmp_path):
    axes = {"method": ["prompt", "tara"], "without": [[], ["orth"]]}
    folder = build(tmp_path, axes, lambda trial: 0.1 * trial.cell, unread={"prompt": ["without"]})
    manifest = read_manifest(folder)
    merged = {"axes": {"method": "prompt", "without": []}, "also": {"without": [["orth"]]}}
    cells = [manifest.cells[0].model_copy(update=merged), *manifest.cells[1:]]
    write_manifest(folder, manifest.model_copy(update={"cells": cells}))
    found = table(folder, where={"without": "orth"}).to_arrow()
    assert found["baseline"].to_pylist() == [None, "method=prompt, without=none"]
    assert [entry.value for entry in table(folder, columns="without").page.grids[0].rows[0][1:]] == [
        "0.000"
    ] * 2
