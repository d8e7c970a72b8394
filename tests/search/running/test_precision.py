"""What `auto` means, and what happens when an output moves to other hardware."""

import pytest

import search
from search.placement import machines
from search.planning.design import Design
from search.study import load_study
from tests.search.placement.nodes import node

AUTO = {"feature_precision": "auto"}


@pytest.fixture
def machine(monkeypatch):
    return lambda found: monkeypatch.setattr(machines, "this_machine", lambda: found)


@pytest.mark.parametrize(
    ("found", "features", "training"),
    [
        (node(2, 0), "fp32", "fp32"),
        (node(2, 0, cpu_half="bf16"), "bf16", "fp32"),
        (node(2, 1, gpu_half="bf16"), "bf16", "bf16"),
        (node(2, 1, gpu_half="fp16", cpu_half="bf16"), "fp32", "fp16"),
        (node(2, 1, gpu_half=None), "fp32", "fp32"),
    ],
)
def test_auto_is_what_the_device_does_natively(toy, machine, found, features, training):
    machine(found)
    frozen, trained = search.plan(toy.study(AUTO, compare={"train": ["head", "all"]})).cells
    assert (frozen.settings["feature_precision"], trained.settings["precision"]) == (features, training)


@pytest.mark.parametrize(("first", "then"), [("bf16", None), (None, "bf16")])
def test_an_output_keeps_its_precision_on_other_hardware(toy, machine, capsys, first, then):
    machine(node(2, 0, cpu_half=first))
    toy.run(toy.study(AUTO))
    machine(node(2, 0, cpu_half=then))
    study = toy.study(AUTO, seeds=3)
    assert search.plan(study, toy.out).done == 2
    assert toy.run(study, progress=True).trained == 1
    notes = capsys.readouterr().err
    assert "keeps the precision of this output's earlier trials" in notes
    assert ("Emulating" in notes) == (first == "bf16")
    assert {row["feature_precision"] for row in toy.trials()} == {first or "fp32"}
    assert search.export(toy.out, toy.folder / "model").test


@pytest.mark.parametrize(
    ("found", "fixed", "emulated"),
    [
        (node(2, 0), {"train": "all", "precision": "bf16"}, ["precision is bf16"]),
        (node(2, 0), {"feature_precision": "bf16"}, ["feature_precision is bf16"]),
        (node(2, 0), AUTO, []),
        (node(2, 0, cpu_half="bf16"), {"train": "all", "precision": "bf16"}, []),
        (node(2, 1, gpu_half="fp16"), {"train": "all", "precision": "bf16"}, ["precision is bf16"]),
        (node(2, 1, gpu_half="fp16"), {"train": "all", "precision": "fp16"}, []),
    ],
)
def test_a_precision_that_would_be_emulated_gets_a_note(toy, machine, found, fixed, emulated):
    machine(found)
    notes = search.plan(toy.study(fixed)).warnings
    assert [note.partition(",")[0] for note in notes if "Emulating" in note] == emulated


def test_a_named_precision_overrides_the_outputs(toy, machine):
    machine(node(2, 0))
    toy.run(toy.study(AUTO))
    assert toy.run(toy.study({"feature_precision": "bf16"})).trained == 2


def test_a_gpu_study_that_gains_auto_features_keeps_the_trials_that_it_has(toy):
    def design(**fixed):
        return Design.of(load_study(toy.study(fixed, compare={"train": ["head", "all"]})), gpu=True)

    before, after = design(), design(**AUTO)
    keys = [
        [cell.key for cell in each.cells] for each in (before, after, after.continuing(before.manifest()))
    ]
    assert keys[0] == keys[2] != keys[1]
