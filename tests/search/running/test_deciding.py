"""A study with `decide`, through the whole path."""

import json

import pytest

import search
from cluster.storage import Folder
from search.store.manifest import read_manifest

VARIANTS = {"plain": {}, "idle": {"tune": {"lr": [1e-9, 2e-9]}}, "same": {"hidden_size": 50}}


def study(toy, most=12, **keys):
    defaults = {"variants": VARIANTS, "tune": {"lr": [0.03, 0.1]}, "seeds": 1, "metric": "nll"}
    return toy.study({"epochs": 10}, **defaults | {"decide": {"margin": 0.3, "most": most}} | keys)


def test_a_study_is_planned_run_decided_and_exported(toy):
    planned = search.plan(study(toy))
    assert 2 * 4 * 3 <= planned.trials <= 3 * 4 * 3 < planned.at_most.trials <= 3 * 12 * 3
    assert planned.seconds < planned.at_most.seconds
    result = toy.run(study(toy))
    rows = {row["variant"]: row for row in result.table.to_arrow().to_pylist()}
    assert [row["verdict"] for row in rows.values()] == [None, "worse", "equivalent"]
    assert rows["idle"]["diff_low"] > 0 and rows["plain"]["n"] == max(rows["idle"]["n"], rows["same"]["n"])
    assert "Decided: 2 of 2 comparisons" in result.table.render()

    status = search.status(toy.out)
    assert [cell.verdict for cell in status.cells] == [
        None,
        "worse",
        "equivalent",
    ] and status.ok == status.trials
    done = search.plan(study(toy), toy.out)
    assert done.done == done.trials == done.at_most.trials == status.trials

    manifest = read_manifest(Folder(toy.out))
    again = toy.run(study(toy))
    assert again.trained == 0 and read_manifest(Folder(toy.out)) == manifest
    assert toy.run(study(toy, 40)).trained == 0
    search.export(toy.out, toy.folder / "model")
    assert json.loads((toy.folder / "model" / "model.json").read_text())["settings"]["lr"] > 0.01


def test_a_narrower_margin_reopens_a_finished_study(toy):
    keys = {"variants": {"plain": {}, "wider": {"hidden_size": 51}}, "tune": {}}
    assert toy.run(study(toy, **keys, decide={"margin": 100, "most": 6})).trained == 2 * 4
    assert toy.run(study(toy, **keys, decide={"margin": 1e-6, "most": 6})).trained == 2 * 2


@pytest.mark.ray
def test_workers_take_the_path_of_one_process_and_the_commands_say_what_is_open(toy):
    path = study(toy, 8, search={"finalists": 2, "tune_on": "brier"})
    assert "The least is if the next round" in toy.command("plan", path).stdout
    alone = toy.run(path, toy.folder / "alone")
    ran = toy.command("run", path, "--out", toy.out, "--workers", 2)
    assert ran.returncode == 0 and ran.stdout == "\n".join([alone.table.render(), *alone.winners(), ""])
    assert toy.scores() == toy.scores(toy.folder / "alone")
    assert "equivalent after" in toy.command("status", toy.out).stdout
