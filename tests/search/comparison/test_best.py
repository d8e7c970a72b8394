"""`best`: the winners as data, and as a study that trains just what they trained."""

import json
import shutil
import subprocess
import sys

import pytest

import search
from search.errors import StudyError
from search.study import load_study
from tests.synthetic import LR, build

RATES = {"lr": {"low": 0.001, "high": 0.1, "log": True}}
FEW = {"trials": 3}
WHOLE = """
from pathlib import Path


class Constant:
    def __init__(self, words="", tilt=0.0):
        self.tilt = tilt * len(Path(words).read_text()) if words else tilt

    def fit(self, texts, labels):
        self.classes_ = sorted(set(labels))

    def predict_proba(self, texts):
        weights = [1 + self.tilt * at for at in range(len(self.classes_))]
        return [[each / sum(weights) for each in weights] for _ in texts]


def hits(labels, probabilities):
    return float((labels == probabilities.argmax(1)).mean())
"""


def finals(toy, out=None, **wanted):
    rows = toy.trials(out, stage="final")
    return {row["trial_id"] for row in rows if wanted.items() <= row.items()}


def rerun(toy, **options):
    """Writes the study to a far folder, runs it from there, and gives its output."""
    to, out = toy.folder / "far" / "away [1]" / "best.yaml", toy.folder / "again"
    assert toy.run(search.best(toy.out, to=to, force=True, **options).study, out).exit_code == 0
    assert not toy.trials(out, stage="tune")
    return out


def test_a_search_ends_with_its_winner_and_the_command_gives_it_as_data_and_as_a_study(toy):
    printed = toy.command("run", toy.study(tune=RATES, search=FEW), "--out", toy.out, "--workers", 0).stdout
    rate = toy.trials(stage="final")[0]["lr"]
    assert printed.splitlines()[-1].startswith(f"Best hyperparameters: lr={rate:.3g}")
    done = toy.command("best", toy.out, "--format", "json", "--to", "best.yaml")
    [cell] = json.loads(done.stdout)
    assert cell["settings"] == {"lr": rate} and "episweep run best.yaml" in done.stderr
    assert cell["score"] == search.table(toy.out).to_arrow()["mean"][0].as_py()
    study = load_study(toy.folder / "best.yaml")
    assert study.fixed["lr"] == rate and study.raw["data"]["train"] == "train.csv"
    assert finals(toy, rerun(toy)) == finals(toy)


def test_several_cells_keep_their_own_winners_and_their_baselines(toy):
    compare = {"method": ["tfidf", "mlp"], "shots": [3, 5]}
    toy.run(toy.study(compare=compare, tune=RATES, search=FEW, baseline={"method": "tfidf"}))
    out = rerun(toy)
    assert finals(toy, out) == finals(toy)

    def differences(folder):
        rows = search.table(folder).to_arrow().to_pylist()
        return sorted((row["shots"], row["mean"], row["diff"] or 0) for row in rows)

    assert differences(out) == differences(toy.out)
    assert finals(toy, rerun(toy, where={"method": "mlp"})) == finals(toy, method="mlp")
    assert finals(toy, rerun(toy, where={"method": "mlp", "shots": 3})) == finals(toy, method="mlp", shots=3)
    assert list(search.best(toy.out).to_pandas()) == ["method", "shots", "lr", "score"]
    with pytest.raises(StudyError, match="2 cells have winners"):
        _ = search.best(toy.out).settings


def test_a_tuned_baseline_is_never_set_against_other_shots(toy, capsys):
    toy.run(toy.study(compare={"hidden_size": [4, 8], "shots": [3, 5]}, tune=RATES, search=FEW))
    out = rerun(toy)
    compared = [row["shots"] for row in search.table(out).to_arrow().to_pylist() if row["diff"] is not None]
    assert finals(toy, out) == finals(toy) and compared == [3]
    assert "only the variant 'hidden_size=4, 3 shots' stays a baseline" in capsys.readouterr().err


def test_variants_conditional_dimensions_and_a_tuned_method_come_out_as_they_ran(toy):
    variants = {
        "top": {"tune": {"train": ["top"], "top_layers": {"low": 1, "high": 2, "when": {"train": "top"}}}},
        "picked": {"tune": {"method": ["./odd.py:Odd", "mlp"], "flavour": [1, 2]}},
        "unmet": {"epochs": 1, "tune": {"hidden_size": {"choices": [4, 8], "when": {"epochs": 2}}} | RATES},
    }
    toy.run(toy.study({"epochs": 2}, variants=variants, search=FEW, seeds=1))
    assert finals(toy, rerun(toy)) == finals(toy)
    assert finals(toy, rerun(toy, where={"variant": "unmet"})) == finals(toy, variant="unmet")


@pytest.mark.parametrize("method", ["./code/own.py:Constant", "own:Constant", "code_of_mine.own:Constant"])
def test_paths_and_own_code_are_found_from_another_folder(toy, method):
    for folder in ("code", ".", "code_of_mine"):
        (toy.folder / folder).mkdir(exist_ok=True)
        (toy.folder / folder / "own.py").write_text(WHOLE)
    (toy.folder / "code_of_mine" / "__init__.py").touch()
    (toy.folder / "words.txt").write_text("abc")
    shutil.copytree(toy.encoder, toy.folder / "encoder")
    data = {
        "train": "tr*.csv",
        "validation": "validation.csv",
        "test": "test.csv",
        "tests": {"b": "test.csv"},
    }
    keys = {"compare": {"method": ["mlp", method]}, "tune": {"tilt": [0.5, 1.0]}, "data": data, "seeds": 1}
    fixed = {"encoder": "encoder", "words": "words.txt"}
    toy.run(toy.study(fixed, metric="nll", report=["./code/own.py:hits"], **keys))

    def means(out):
        return sorted(search.table(out).to_arrow()["mean"].to_pylist())

    assert means(rerun(toy)) == means(toy.out)


def test_a_class_of_a_script_goes_beside_the_study(toy):
    study = {"data": {"file": "train.csv"}, "tune": {"tilt": [0.5, 1.0]}, "seeds": 1, "metric": "nll"}
    call = f"episweep.run({study} | {{'fixed': {{'method': Constant}}}}, 'out', workers=0)"
    (toy.folder / "script.py").write_text(f"import episweep\n{WHOLE}\n{call}")
    subprocess.run([sys.executable, "script.py"], cwd=toy.folder, check=True)
    (toy.folder / "script.py").unlink()
    assert search.best(toy.out).cells[0].score == toy.trials(rerun(toy))[0]["test_nll"]


def test_each_data_set_keeps_its_winner_or_the_refusal_says_how_to_go_on(toy):
    datasets = {"a": {"file": "train.csv"}, "b": {"file": "train.csv", "seed": 1, "fixed": {"epochs": 2}}}
    keys = {"datasets": datasets, "data": None, "tune": RATES, "search": FEW, "seeds": 1}
    toy.run(toy.study(compare={"shots": [2, 3]}, **keys))
    with pytest.raises(StudyError, match="--where dataset=a"):
        rerun(toy)
    assert finals(toy, rerun(toy, where={"shots": 2})) == finals(toy, shots=2)
    assert finals(toy, rerun(toy, where={"dataset": "b"})) == finals(toy, dataset="b")


def test_under_decide_the_study_keeps_its_folds_and_says_what_that_flatters(toy, capsys):
    keys = {"tune": RATES, "search": {"trials": 2}, "seeds": 1, "decide": {"margin": 0.01, "most": 5}}
    toy.run(toy.study(data={"file": "train.csv"}, compare={"hidden_size": [4, 8]}, **keys))
    assert [len(cell.repeats) for cell in search.best(toy.out).cells] == [5, 5]
    assert search.status(rerun(toy)).cells[1].verdict
    assert "flattered" in capsys.readouterr().err
    alone = finals(toy, rerun(toy, where={"hidden_size": 8}))
    assert len(alone) == 5 and alone & finals(toy, hidden_size=8)


def test_a_cell_with_no_winner_is_left_out_and_named(toy, capsys):
    toy.run(toy.odd_study(compare={"act": ["well", "nan"]}, tune=RATES, search={"trials": 2}))
    assert finals(toy, rerun(toy)) == finals(toy)
    assert "Left out, for lack of a winner: act=nan" in capsys.readouterr().err


def test_no_file_is_replaced_unasked_and_a_moved_folder_is_named(tmp_path):
    out = build(tmp_path / "out", {}, lambda trial: 0.5, space=LR, trials=2, base=str(tmp_path / "gone"))
    (tmp_path / "study.yaml").write_text("mine")
    for to, cause in (("study.yaml", "--force"), ("best.json", "--format json"), ("best.yaml", "--base")):
        with pytest.raises(StudyError, match=cause):
            search.best(out, to=tmp_path / to)
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]
    with pytest.raises(StudyError, match="tunes nothing"):
        search.best(build(tmp_path / "plain", {}, lambda trial: 0.5))


def test_a_run_of_many_cells_tells_the_leading_few(tmp_path):
    axes = {"variant": list("abcdefghij")}
    table = search.table(build(tmp_path, axes, lambda trial: trial.cell / 10, space=LR, trials=2))
    lines = search.RunResult(str(tmp_path), 0, 0, 0, None, table).winners()
    assert len(lines) == 7 and lines[5].startswith("Best hyperparameters for j: lr=")
    assert "all 10 tuned cells" in lines[6]
