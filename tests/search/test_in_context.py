"""`in_context`, from a study file to a prediction."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest

import models
import search
from search.errors import StudyError
from search.placement.allocation import Needs, Request, allocate
from search.planning.design import Design
from search.remote.staging import stage
from search.store.results import Results
from search.study import load_study
from tests import tiny
from tests.llms import build_llm
from tests.search.placement.nodes import node
from tests.search.test_ratings import rated
from tests.search.test_tasks import SPLITS, table, write


@pytest.fixture
def study(toy):
    build_llm(toy.folder / "llm")

    def write_study(fixed=None, **keys):
        own = {"method": "in_context", "llm": "./llm", "examples": 2, "epochs": None, "lr": None}
        own = {
            name: value
            for name, value in own.items()
            if name not in {*keys.get("compare", ()), *keys.get("tune", ())}
        }
        path = toy.study(own | (fixed or {}), **keys)
        content = json.loads(path.read_text())
        content["fixed"] = {name: value for name, value in content["fixed"].items() if value is not None}
        path.write_text(json.dumps(content))
        return path

    return write_study


def exported_answers_as_its_trial(toy, **options):
    exported = search.export(toy.out, toy.folder / "model", **options)
    stored = Results(toy.out).predictions(exported.trial_id)["probabilities"].to_pylist()
    shutil.rmtree(toy.folder / "llm")
    found = models.load_model(exported.folder, "cpu").predict(tiny.toy_rows(10, 2)[0])
    return found.probabilities == pytest.approx(np.array(stored), abs=1e-6)


def test_it_is_tuned_paired_resumed_reported_and_exported(toy, study):
    keys = {"compare": {"method": ["prototype", "in_context"]}, "tune": {"examples": [0, 1, 3]}}
    file = study({"pooling": "mean"}, **keys, decide={"margin": 0.05, "most": 4})
    assert toy.run(file).exit_code == 0
    tuning = toy.trials(stage="tune")
    assert {(trial["method"], trial["examples"]) for trial in tuning} == {
        ("in_context", n) for n in (0, 1, 3)
    }
    assert len({trial["val_nll"] for trial in tuning if trial["repeat"] == 0}) == 3
    assert len({trial["validation_labels"] for trial in tuning}) == 1
    # A random language model knows nothing.
    assert [row["verdict"] for row in table(toy.out) if row["method"] == "in_context"] == ["worse"]
    before = toy.trials()
    assert toy.run(file).exit_code == 0 and toy.trials() == before
    assert search.report(toy.out).figures
    for kind in ("onnx", "transformers"):
        with pytest.raises(models.ModelError, match="needs a head on an encoder, and in_context is not one"):
            search.export(toy.out, toy.folder / kind, where={"method": "in_context"}, format=kind)
    assert exported_answers_as_its_trial(toy, where={"method": "in_context"})


@pytest.mark.parametrize(
    ("fixed", "keys"),
    [
        ({"calibrate": "temperature"}, {}),
        ({}, {"keep_models": False}),
        ({"shots": 0}, {}),
        ({"examples": 0}, {}),
    ],
)
def test_an_export_needs_nothing_else(toy, study, fixed, keys):
    assert toy.run(study(fixed, seeds=1, **keys)).exit_code == 0
    assert exported_answers_as_its_trial(toy)
    assert (toy.folder / "model/encoder").is_dir() == ("examples" not in fixed)
    answered = search.predict(toy.folder / "model", toy.folder / "test.csv")
    assert answered.read_all().num_rows == 40


def test_a_refit_shows_all_the_rows_and_its_card_says_that_it_holds_them(toy, study):
    toy.run(study(seeds=1))
    folder = search.export(toy.out, toy.folder / "model", refit=True).folder
    rows = sum(Results(toy.out).manifest.datasets["data"].rows.values())
    assert len(json.loads((folder / "model/examples.json").read_text())) == rows
    assert "holds any training texts" in (folder / "README.md").read_text()
    (folder / "model/examples.json").write_text('[["a text", 0]]')
    with pytest.raises(models.ModelError, match="differ in their rows"):
        models.load_model(folder)


def test_ratings_mean_themselves_but_other_ids_need_words(toy, study):
    data = rated(toy, lambda number: 3 + number.clip(-2, 2))
    assert toy.run(study(data=data | {"target": "ordinal"}, seeds=1)).exit_code == 0
    assert 0 < toy.trials()[0]["test_mae"] < 4
    with pytest.raises(StudyError, match="in_context reads the labels as words"):
        search.plan(study(data=data | {"target": "classes"}))
    with pytest.raises(StudyError, match="in_context chooses among classes, but `target` is number"):
        search.plan(study(data=data | {"target": "number"}))


def test_pairs_reach_an_export(toy, study):
    for seed, file in enumerate(SPLITS.values()):
        (texts, names), (others, _) = tiny.toy_rows(5, seed), tiny.toy_rows(5, seed + 3)
        write(toy.folder / file, ("a", "b", "label"), *zip(texts, others, names, strict=True))
    assert toy.run(study(data=SPLITS | {"pair": ["a", "b"]}, seeds=1)).exit_code == 0
    exported = search.export(toy.out, toy.folder / "model")
    stored = Results(toy.out).predictions(exported.trial_id)["probabilities"].to_pylist()
    found = models.load_model(exported.folder, "cpu").predict(list(zip(texts, others, strict=True)))
    assert found.probabilities == pytest.approx(np.array(stored), abs=1e-6)


def test_plan_refuses_several_labels_and_classes_of_one_name(toy, study):
    with pytest.raises(StudyError, match="would call 'joy' and 'love' all 'good'"):
        search.plan(study(data=SPLITS | {"words": {"joy": "good", "love": "good"}}))
    for seed, file in enumerate(SPLITS.values()):
        texts, labels = tiny.rows_of_several(60, seed)
        write(toy.folder / file, ("text", "labels"), *zip(texts, map("|".join, labels), strict=True))
    with pytest.raises(StudyError, match="cannot give a row several labels"):
        search.plan(study(data=SPLITS | {"several_labels": "multi"}))


def test_what_a_prompt_has_no_room_for_limits_the_answer(study):
    def limits(**fixed):
        return " ".join(Design.of(load_study(study(fixed))).cell_infos[0].limits)

    assert "prompt" not in limits() and "cut" not in limits()
    assert "has room for about 5 examples" in limits(prompt_tokens=200, examples=20)
    assert "prompt" not in limits(prompt_tokens=200, examples=20, shots=1)
    assert "no room to list the classes" in limits(prompt_tokens=90)
    assert "cut at the end to fit max_length: 4" in limits(max_length=4)


def test_a_large_model_gets_fewer_workers_and_a_longer_estimate(toy, study):
    def workers(machine):
        gpu = bool(machine.gpus)
        return allocate(Request(), [machine], Needs.of(Design.of(load_study(study()), gpu))).workers

    machines = node(16, 1, 256e9, 24e9), node(16, 1, 256e9, 80e9), node(16, 0, 80e9)
    small = search.plan(study(), workers=0).seconds
    assert list(map(workers, machines)) == [4, 4, 16]
    shape = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
    config = toy.folder / "llm/config.json"  # It becomes that of Qwen2.5-7B.
    config.write_text(json.dumps(json.loads(config.read_text()) | shape))
    assert list(map(workers, machines)) == [1, 2, 2]
    assert search.plan(study(), workers=0).seconds > 20 * small


def test_a_moved_model_keeps_its_trials_and_an_edited_one_is_named(toy, study):
    toy.run(study(tune={"llm": ["./llm", build_llm(toy.folder / "other", seed=1)]}, seeds=1))
    before = toy.scores()
    (toy.folder / "other").rename(toy.folder / "moved")
    file = study(tune={"llm": ["./llm", "./moved"]}, seeds=1)
    assert toy.run(file).exit_code == 0 and toy.scores() == before
    build_llm(toy.folder / "moved", seed=2)
    assert "The files of the llm ./moved changed" in str(search.plan(file, toy.out))


def test_a_local_model_travels_with_submit(toy, study, tmp_path_factory):
    far, head = build_llm(tmp_path_factory.mktemp("far"), seed=1), tmp_path_factory.mktemp("head")
    before = load_study(study(compare={"llm": ["./llm", far]}))
    digest = Design.of(before).manifest().digest
    bundle, file = stage(before)
    with zipfile.ZipFile(bundle.write(head)) as archive:
        archive.extractall(head)
    for folder in (far, toy.folder / "llm"):
        shutil.rmtree(folder)
    assert Design.of(load_study(head / file)).manifest().digest == digest


def test_a_hub_model_runs_and_is_exported_from_the_cache_alone(toy, study):
    toy.run(study(seeds=1), toy.folder / "local")
    tiny.in_hub_cache(toy.folder / "home/hub", "lab/chat", toy.folder / "llm")
    offline = os.environ | {"HF_HOME": str(toy.folder / "home"), "HF_HUB_OFFLINE": "1"}
    file = study({"llm": "lab/chat"}, seeds=1)
    assert "lab/chat: " in toy.command("fetch", file, env=offline).stdout
    for command in (("run", file, "--out=out", "--workers=0"), ("export", "out", "--to=model")):
        done = toy.command(*command, env=offline)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert list(toy.scores().values()) == list(toy.scores(toy.folder / "local").values())
    assert (toy.folder / "model/llm/chat_template.jinja").is_file()


@pytest.mark.ray
def test_ray_workers_give_the_same_scores(toy, study):
    file = study(compare={"shots": [0, 5]})
    toy.run(file, toy.folder / "alone")
    assert toy.run(file, workers=2).exit_code == 0
    assert toy.scores() == toy.scores(toy.folder / "alone")
    assert os.getpid() not in {trial["pid"] for trial in toy.trials()}
