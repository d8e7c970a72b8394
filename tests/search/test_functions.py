"""A function of the user's as the method."""

import gc
import json
import os
import random
import subprocess
import sys

import optuna
import pyarrow.parquet as pq
import pytest
import scipy

import search
from cluster.storage import Folder
from data_prep import DataError
from search.errors import StudyError
from search.placement.allocation import Needs
from search.planning.design import Design
from search.study import load_study

CODE = """
import io, json, os, pickle, random, sys, threading, time, weakref
import numpy as np
import torch


def bowl(config, seed, final, report):
    rng = random.Random(repr((seed, config.get("side"))))
    for epoch in range(config.get("epochs", 0)):
        report(loss=(config["x"] - 3) ** 2 + 1 / (epoch + 1))
    loss = (config.get("x", 3) - 3) ** 2 + config.get("side", 0) + 0.1 * rng.random()
    return {"loss": loss + 100 * final, "gain": torch.tensor(-loss), "eval/steps": np.int64(7), "note": "a"}


def echo(config, seed, device, final, extra=5):
    print(json.dumps([config, seed, device, final, extra, random.random(), os.getcwd()]))
    return 1.5


def light(config):
    return config["x"]


light.gpu = False


def wrong(config):
    return {"none": None, "text": "good", "nan": float("nan"), "other": {"los": 1.0}}[config["answer"]]


def jagged(config):
    return {"loss": (config["x"] - 3) ** 2 / 25 + random.Random(config["x"]).random(), "size": config["x"]}


def wandering(config, folder):
    os.chdir(folder)
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8")
    print("moved", flush=True)
    return 1.0


def positional(config, report):
    report(0.4, 1)


def mute(config, report):
    report(training_loss=1.0)
    return config["x"]


class State:
    epoch = 0


def resumable(config, folder, report):
    file = folder / "inner" / "state.pickle"
    state = pickle.loads(file.read_bytes()) if file.exists() else State()
    file.parent.mkdir(exist_ok=True)
    print("from", state.epoch)
    for state.epoch in range(state.epoch + 1, 6):
        report(loss=1 / state.epoch, epoch=state.epoch)
        if state.epoch == 3 and not os.path.exists(config["marker_out"]):
            open(config["marker_out"], "w").close()
            raise KeyboardInterrupt
        file.write_bytes(pickle.dumps(state))
    (folder / "model.json").write_text("{}")


def threaded(config):
    def work():
        import neighbour

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(20)
    return float(thread.is_alive())


LEFT = weakref.WeakSet()


def cyclic(config):
    left, state = len(LEFT), State()
    state.itself = state
    LEFT.add(state)
    time.sleep(0.4)
    return left


def greedy(config, data):
    pass


def bare(*, seed):
    pass


def yielding(config):
    yield 1
"""
LOSS = {"name": "loss", "goal": "minimize"}
X = {"x": {"low": 0.0, "high": 10.0}}


@pytest.fixture(autouse=True)
def code(toy):
    (toy.folder / "code.py").write_text(CODE)
    (toy.folder / "neighbour.py").write_text("")


def study(toy, name, fixed=None, **keys):
    content = {"fixed": {"method": f"./code.py:{name}"} | (fixed or {}), "metric": LOSS, "seeds": 2} | keys
    path = toy.folder / "study.yaml"
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))
    return path


def finals(toy, out):
    return {trial["trial_id"]: trial["test_loss"] for trial in toy.trials(toy.folder / out, "final")}


def log(toy, trial):
    return (toy.out / "logs" / f"{trial['trial_id']}.log").read_text()


@pytest.mark.parametrize(
    ("metric", "best"),
    [(LOSS, 3), ({"name": "gain", "goal": "maximize"}, 3), ({"name": "loss", "goal": "maximize"}, 10)],
)
def test_it_is_tuned_towards_its_goal_and_only_final_trials_are_tested(toy, metric, best):
    assert toy.run(study(toy, "bowl", tune=X, metric=metric, search={"trials": 32})).exit_code == 0
    for trial in toy.trials(stage="tune"):
        assert (trial["val_loss"] < 100, trial["test_loss"], trial["val_eval/steps"]) == (True, None, 7)
    for trial in toy.trials(stage="final"):
        assert (trial["test_loss"] > 100, trial["val_loss"]) == (True, None)
        assert trial["x"] == pytest.approx(best, abs=0.7)


def test_under_nsga2_the_winner_lies_on_the_pareto_front(toy):
    metrics = [LOSS, {"name": "size", "goal": "minimize"}]
    toy.run(study(toy, "jagged", tune=X, metric=metrics, search={"sampler": "nsga2", "repeats": 12}, seeds=1))
    rows = json.loads(search.table(toy.out, view="trials").render("json"))
    winners = [row for row in rows if row["winner"]]
    assert len(winners) == 12
    for won in winners:
        rivals = [row for row in rows if row["repeat"] == won["repeat"]]
        assert not any(all(row[key] < won[key] for key in ("val_loss", "val_size")) for row in rivals)


def test_a_winning_null_is_given_as_none(toy):
    toy.run(study(toy, "echo", tune={"depth": [None]}))
    found = search.best(toy.out, to=toy.folder / "best.yaml")
    assert (found.settings, found.cells[0].repeats) == ({"depth": None}, [{"depth": None}])
    assert "depth: null" in found.study.read_text()
    assert toy.run(found.study).trained == 0


def test_a_trial_that_moves_and_rewraps_its_output_leaves_the_next_unharmed(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    assert toy.run(study(toy, "wandering")).failed == 0
    assert toy.folder.samefile(os.curdir)
    assert [log(toy, trial) for trial in toy.trials()] == ["moved\n"] * 2


def test_a_report_in_optunas_manner_is_told_what_to_write(toy):
    toy.run(study(toy, "positional"))
    assert "as in report(loss=0.4)" in toy.trials()[0]["error"]


def test_another_of_its_scores_needs_no_training(toy):
    keys = {"tune": {"x": [1, 3, 9]}}
    assert [toy.run(study(toy, "bowl", **keys)).trained for _ in range(2)] == [5, 0]
    gain = {"name": "gain", "goal": "maximize"}
    result = toy.run(study(toy, "bowl", metric=gain, report=[LOSS], **keys))
    assert (result.trained, result.table.to_arrow()["metric"].to_pylist()) == (0, ["gain", "loss"])
    assert search.table(toy.out, metrics="loss").to_arrow()["mean"][0].as_py() > 100
    with pytest.raises(StudyError, match="which way 'eval/steps' is better"):
        search.table(toy.out, metrics="eval/steps")


def test_it_gets_the_studys_settings_as_typed_whatever_their_names_and_nothing_else(toy):
    fixed = {"epochs": 10**7, "validation": "last 10%", "shots": 0, "calibrate": None, "encoder": "none"}
    fixed |= {"without": 1, "precision": [16], "optimizer": {"method": "adam"}, "select_metric": "a:b"}
    toy.run(study(toy, "echo", fixed | {"rows": "train.csv"}, tune={"seed": [4]}, seeds=[7]))
    tuning, final = (json.loads(log(toy, trial)) for trial in toy.trials())
    assert final[:5] == [fixed | {"rows": str(toy.folder / "train.csv"), "seed": 4}, 7, "cpu", True, 5]
    assert (tuning[3], final[5]) == (False, random.Random(7).random())
    assert toy.trials()[1]["test_loss"] == 1.5


def test_conditions_variants_and_data_sets_work_as_for_any_method(toy):
    tune = {"kind": ["a", "b"], "depth": {"choices": [1, 2], "when": {"kind": "b"}}}
    keys = {"compare": {"dataset": ["one", "two"]}, "variants": {"small": {"size": 1}, "large": {"size": 9}}}
    toy.run(study(toy, "echo", tune=tune, **keys))
    configs = [json.loads(log(toy, trial))[0] for trial in toy.trials(stage="tune")]
    points = [{"kind": "a"}, {"kind": "b", "depth": 1}, {"kind": "b", "depth": 2}]
    wanted = [{"dataset": d, "size": s} | point for d in ("one", "two") for s in (1, 9) for point in points]
    assert len(configs) == 12 and all(config in configs for config in wanted)
    assert (
        sum(verdict is not None for verdict in search.table(toy.out).to_arrow()["verdict"].to_pylist()) == 2
    )


def test_early_stopping_ends_the_function_and_its_reports_are_curves(toy):
    unreported = {"name": "gain", "goal": "maximize"}
    path = study(
        toy, "bowl", {"epochs": 4}, tune=X, search={"early_stopping": "asha"}, metric=[LOSS, unreported]
    )
    assert [(run.trained, run.failed) for run in (toy.run(path), toy.run(path))] == [(14, 0), (0, 0)]
    pruned = [trial for trial in toy.trials() if trial["status"] == "pruned"]
    curves = pq.read_table(toy.out / "curves.parquet").to_pylist()
    assert pruned
    for trial in pruned:
        own = [(row["epoch"], row["val_loss"]) for row in curves if row["trial_id"] == trial["trial_id"]]
        assert own == [(n, (trial["x"] - 3) ** 2 + 1 / n) for n in range(1, trial["epochs_run"] + 1)]
        assert (trial["epochs_run"] < 4, trial["val_loss"]) == (True, own[-1][1])


def test_an_interval_counts_the_seeds_alone_and_a_verdict_follows(toy):
    result = toy.run(study(toy, "bowl", compare={"side": [0, 1]}, seeds=6))
    first, second = result.table.to_arrow().to_pylist()
    scores = [trial["test_loss"] for trial in toy.trials() if trial["side"] == 0]
    ends = scipy.stats.t.interval(0.95, 5, first["mean"], scipy.stats.sem(scores))
    assert ((first["ci_low"], first["ci_high"]), second["verdict"]) == (pytest.approx(ends), "worse")
    said = "count seeds and tunings alone"
    assert said in second["limits"] and said in " ".join(result.table.render().split())
    assert "and the test rows" not in result.table.render() and "collapses" not in result.table.render()


def test_its_answer_is_given_by_best_the_views_status_history_and_the_report(toy):
    keys = {"compare": {"side": [0, 1]}, "tune": X, "search": {"early_stopping": "asha"}}
    toy.run(study(toy, "bowl", {"epochs": 3, "rows": "train.csv"}, **keys))
    lowest = min(toy.trials(stage="tune"), key=lambda trial: trial["val_loss"] + (trial["status"] != "ok"))
    assert search.status(toy.out).best == lowest["val_loss"]
    assert search.table(toy.out, view="trials").to_arrow()["val_loss"][0].as_py() == lowest["val_loss"]
    assert "x" in search.table(toy.out, view="importance").to_arrow()["setting"].to_pylist()
    assert {"loss-on-validation-by-epoch"} <= search.figures(toy.out).keys()
    report = search.report(toy.out)
    assert any("seeds and tunings alone" in caution for caution in report.cautions)
    assert "Labels used" not in (toy.out / "report.html").read_text()
    storage = f"sqlite:///{search.history(toy.out, toy.folder / 'history.db')}"
    assert len(optuna.load_study(study_name="side=0", storage=storage).best_trial.intermediate_values) == 3

    best = search.best(toy.out, to=toy.folder / "other" / "best.yaml")
    assert best.cells[0].settings["x"] == pytest.approx(3, abs=1)
    toy.run(best.study, toy.folder / "again")
    assert finals(toy, "again") == finals(toy, "out")


def test_decide_adds_repeats_until_it_has_verdicts(toy):
    path = study(toy, "bowl", compare={"side": [0, 1e-6, 1]}, decide={"margin": 0.04})
    _, near, far = toy.run(path).table.to_arrow().to_pylist()
    assert (near["verdict"], far["verdict"], near["n"] > far["n"]) == ("equivalent", "worse", True)
    assert toy.run(path).trained == 0


def test_a_tiny_score_keeps_its_figures_and_one_seed_gives_no_interval(toy):
    shown = toy.run(study(toy, "light", {"x": 1.234e-6}, seeds=1)).table.render()
    assert "0.00000123 " in shown and "±0" not in shown


def test_scores_that_no_seed_moves_are_pointed_out(toy):
    text = " ".join(toy.run(study(toy, "echo", compare={"x": [1, 2]})).table.render().split())
    assert "Every seed gave the same score" in text and "0 test rows" not in text


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_resumed_trial_finds_its_folder_and_its_curve_goes_on(toy, monkeypatch, is_elsewhere):
    if is_elsewhere:
        monkeypatch.setattr(Folder, "local_path", lambda *_: None)
    fixed = {"marker_out": str(toy.folder / "marker")}
    path = study(toy, "resumable", fixed, tune={"x": [1]}, seeds=1, search={"checkpoint_every": 1e-9})
    assert toy.run(path).stopped
    assert toy.run(path).exit_code == 0
    tuning, final = toy.trials()
    assert (log(toy, tuning), log(toy, final)) == ("from 0\nfrom 2\n", "from 0\n")
    curves = pq.read_table(toy.out / "curves.parquet")
    assert curves["val_loss"].to_pylist() == [1 / epoch for epoch in range(1, 6)] * 2
    assert not list((toy.out / "checkpoints").iterdir())
    kept = f"folders/{final['trial_id']}"
    assert set(Folder(toy.out).list("folders")) == {f"{kept}/model.json", f"{kept}/inner/state.pickle"}
    search.pull(toy.out, toy.folder / "pulled")
    assert set(Folder(toy.folder / "pulled").list("folders")) == {f"{kept}/model.json"}


@pytest.mark.parametrize("keep_models", [False, True])
def test_folders_stay_only_for_the_first_repeat_and_with_keep_models(toy, keep_models):
    keys = {"keep_models": keep_models, "search": {"repeats": 2}}
    toy.run(study(toy, "resumable", {"marker_out": str(toy.folder)}, **keys))
    assert [trial["test_loss"] for trial in toy.trials()] == [0.2] * 4
    first = {trial["trial_id"] for trial in toy.trials() if trial["repeat"] == 0 and keep_models}
    assert {path.name for path in toy.out.glob("folders/*")} == first
    assert not Folder(toy.out).list("checkpoints")


def test_what_a_trial_leaves_in_a_cycle_is_freed_before_the_next(toy):
    gc.disable()
    try:
        toy.run(study(toy, "cyclic"))
    finally:
        gc.enable()
    assert [trial["test_loss"] for trial in toy.trials()] == [0, 0]


def test_its_threads_can_import_its_neighbours(toy):
    toy.run(study(toy, "threaded", seeds=1))
    assert toy.trials()[0]["test_loss"] == 0


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("none", "must return a number or a dictionary of numbers, not None"),
        ("text", "not 'good'"),
        ("nan", "diverged: its loss is nan"),
        ("other", "returned no number named loss, only los"),
    ],
)
@pytest.mark.parametrize("tune", [{}, X])
def test_a_wrong_answer_fails_the_trial_with_its_cause(toy, answer, cause, tune):
    assert toy.run(study(toy, "wrong", {"answer": answer}, tune=tune)).failed
    assert cause in search.status(toy.out).failures[0].error


def test_trials_count_once_the_study_names_their_score_rightly(toy):
    assert toy.run(study(toy, "wrong", {"answer": "other"})).failed == 2
    result = toy.run(study(toy, "wrong", {"answer": "other"}, metric={"name": "los", "goal": "minimize"}))
    assert (result.trained, result.failed) == (0, 0)


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("bowl", {"metric": None}, "name the score that the function returns"),
        ("bowl", {"metric": "loss"}, "say which way is better"),
        ("bowl", {"metric": {"name": "loss", "goal": "min"}}, "goal: minimize"),
        ("bowl", {"report": [{"name": "loss", "goal": "maximize"}]}, "two goals"),
        ("bowl", {"report": "./code.py:light"}, "keeps no predictions"),
        ("bowl", {"data": {"preset": "demo"}}, "finds its own data"),
        (
            "bowl",
            {"variants": {"a": {}, "b": {"method": "probe"}}},
            "probe cannot be compared with the function",
        ),
        ("bowl", {"compare": {"test": [1, 2]}}, "rename the setting"),
        ("greedy", {}, r"Read it as config\['data'\]"),
        ("bare", {}, "first parameter of bare must be `config`"),
        ("yielding", {}, "must be a plain function"),
    ],
)
def test_what_cannot_work_is_refused(toy, name, keys, cause):
    with pytest.raises(StudyError, match=cause):
        search.plan(study(toy, name, **keys))


def test_a_cell_without_the_function_a_goal_without_one_and_a_script_that_exits_are_refused(toy):
    with pytest.raises(StudyError, match="variant=b: it names no method"):
        search.plan({"variants": {"a": {"method": f"{toy.folder}/code.py:bowl"}, "b": {}}, "metric": LOSS})
    with pytest.raises(StudyError, match="a goal is for the scores of a method that is a function"):
        search.plan(toy.study(metric=LOSS))
    (toy.folder / "code.py").write_text(f"{CODE}\nraise SystemExit")
    with pytest.raises(StudyError, match="__main__"):
        search.plan(study(toy, "bowl"))


def test_commands_that_need_a_model_or_rows_say_why_not(toy):
    toy.run(path := study(toy, "bowl"))
    with pytest.raises(StudyError, match="a function, so there is no model to export"):
        search.export(toy.out, toy.folder / "model")
    for view in ("winners", "classes"):
        with pytest.raises(StudyError, match="a function gives only its scores"):
            search.table(toy.out, view=view)
    with pytest.raises(DataError, match="its method is a function"):
        search.data(path)


def test_settings_with_no_effect_are_said(toy, capfd):
    asha = {"tune": X, "search": {"early_stopping": "asha", "trials": 2}}
    said = " ".join(search.plan(study(toy, "light", {"lerning_rate": 1}, **asha)).warnings)
    assert "cannot stop ./code.py:light, since it does not declare `report`" in said
    assert "No function reads config['lerning_rate']" in said and "config['x']" not in said
    said = " ".join(search.plan(study(toy, "echo", {"lerning_rate": 1}, search=asha["search"])).warnings)
    assert "Nothing is tuned, so search.early_stopping changes nothing" in said and "lerning" not in said
    toy.run(study(toy, "mute", **asha), progress=True)
    assert capfd.readouterr().err.count("each time with a finite `loss`") == 1
    toy.run(study(toy, "bowl", {"epochs": 2}, **asha), progress=True)
    assert "early_stopping" not in capfd.readouterr().err


@pytest.mark.parametrize(("name", "needs_gpu"), [("bowl", True), ("light", False)])
def test_it_keeps_a_share_of_a_gpu_unless_it_says_that_it_needs_none(toy, name, needs_gpu):
    assert bool(Needs.of(Design.of(load_study(study(toy, name)), gpu=True)).encoder_trials) == needs_gpu


def test_callbacks_get_all_its_scores_under_their_names(toy):
    records = []
    toy.run(study(toy, "bowl", {"epochs": 1}, tune={"x": [3]}, seeds=1), on_record=records.append)
    assert [sorted(record.scores) for record in records] == [
        [f"{split}_{name}" for name in ("eval/steps", "gain", "loss")] for split in ("val", "test")
    ]
    assert records[0].curves == [{"epoch": 1, "val_loss": 1.0}]


@pytest.mark.ray
def test_ray_gives_the_same_scores_in_the_same_working_folder(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    methods = {"method": ["./code.py:bowl", "./code.py:echo"]}
    path = toy.folder / "both.yaml"
    path.write_text(json.dumps({"compare": methods, "tune": X, "metric": LOSS}))
    toy.run(path, toy.folder / "alone")
    assert toy.run(path, workers=2).exit_code == 0
    assert toy.scores() == toy.scores(toy.folder / "alone")
    assert json.loads(log(toy, toy.trials()[-1]))[-1] == str(toy.folder)


@pytest.mark.ray
def test_a_library_that_a_worker_lacks_is_named(toy):
    (toy.folder / "code.py").write_text(f"{CODE}\nif os.getpid() != {os.getpid()}:\n    import nowhere")
    toy.run(study(toy, "light", seeds=1), workers=1)
    assert "No module named 'nowhere'" in toy.trials()[0]["error"]


def test_a_script_can_pass_the_function_itself_and_planning_imports_no_torch(toy):
    (toy.folder / "script.py").write_text(
        "import sys, episweep\n"
        "CENTRE = 2\n"
        "def train(config):\n"
        "    return abs(config['x'] - CENTRE)\n"
        "study = {'fixed': {'method': train}, 'tune': {'x': [1, 2, 3]}, 'metric': 'nll', 'seeds': 1}\n"
        "assert episweep.plan(study).trials == 4 and 'torch' not in sys.modules\n"
        "episweep.run(study, 'out', workers=0)\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=toy.folder, check=True)
    assert [(trial["x"], trial["test_nll"]) for trial in toy.trials(stage="final")] == [(2, 0)]
