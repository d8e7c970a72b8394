"""Ordered classes and numbers, from a study file to a prediction."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from typer.testing import CliRunner

import search
from data_prep import DataError
from search.cli import build
from search.errors import StudyError
from search.store.results import Results
from tests import tiny
from tests.search.test_tasks import SPLITS, table, write

FIXED = {"pooling": "mean", "epochs": 15, "shots": 15, "eval_indices": 20, "penalty": 1.0}
RIDGE = """
import json
import numpy as np

class Counts:
    gpu = False
    def __init__(self, weights=None): self.weights = weights
    def x(self, texts): return np.array([[1, *map(t.split().count, WORDS)] for t in texts])
    def fit(self, texts, labels): self.weights = np.linalg.lstsq(self.x(texts), labels)[0].tolist()
    def predict(self, texts): return self.x(texts) @ self.weights
    def save(self, folder): (folder / "w.json").write_text(json.dumps(self.weights))
    @classmethod
    def load(cls, folder): return cls(json.loads((folder / "w.json").read_text()))

WORDS = "happy glad sunny mad rage furious".split()
"""


def rated(toy, spell):
    for seed, file in enumerate(SPLITS.values()):
        texts, numbers = tiny.rated_rows(60 if seed else 200, seed)
        write(toy.folder / file, ("text", "rating"), *zip(texts, map(spell, numbers), strict=True))
    return SPLITS


@pytest.fixture
def prices(toy):
    noise = np.random.default_rng(0)
    return rated(toy, lambda number: 5000 + 250 * number + noise.normal(0, 20)) | {"target": "number"}


@pytest.fixture
def stars(toy):
    return rated(toy, lambda number: {-2: -2, -1: -1, 0: 0, 1: 0.5, 2: 2}[number.clip(-2, 2)]) | {
        "target": "ordinal"
    }


def test_numbers_go_from_the_file_to_verdicts_and_predictions(toy, prices):
    keys = {"data": prices, "compare": {"method": ["tfidf", "epinet"]}, "tune": {"lr": [1e-5, 0.01]}}
    keys["decide"] = {"margin": 30, "most": 4}
    result = toy.run(toy.study(FIXED, **keys))
    assert result.exit_code == 0 and "MAE, lower is better" in str(result.table)
    assert {trial["lr"] for trial in toy.trials(stage="final")} == {None, 0.01}
    for trial in toy.trials(stage="final"):
        stored = Results(toy.out).predictions(trial["trial_id"]).to_pydict()
        assert trial["test_mae"] == pytest.approx(
            metrics.mean_absolute_error(stored["label"], stored["prediction"])
        )
        assert (min(stored["spread"]) > 0) == (trial["method"] == "epinet")
    shown = table(toy.out, metrics=["mae", "spearman"])
    assert all(row["ci_low"] < row["mean"] < row["ci_high"] for row in shown)
    assert all(row["diff_low"] < row["diff"] < row["diff_high"] for row in shown if row["method"] == "epinet")
    assert "in Spearman's rho." in " ".join(str(search.table(toy.out, metrics=["spearman"])).split())
    assert any("predicted-against-true" in name for name in search.report(toy.out).figures)
    for options in ({"metrics": ["accuracy"]}, {"view": "classes"}):
        with pytest.raises(StudyError, match="labels are numbers"):
            str(search.table(toy.out, **options))

    exported, file = (
        search.export(toy.out, toy.folder / "model", where={"method": "epinet"}),
        toy.folder / "test.csv",
    )
    answers, stored = (
        search.predict(exported.folder, file).read_all(),
        Results(toy.out).predictions(exported.trial_id),
    )
    assert answers.column_names == ["prediction", "spread", "row", "text"]
    for name in ("prediction", "spread"):
        assert answers[name].to_pylist() == pytest.approx(stored[name].to_pylist(), abs=0.01)
    scores = search.evaluate(exported.folder, file).scores
    assert scores == pytest.approx(
        {name: exported.test[name] for name in ("mae", "rmse", "pearson", "spearman")}, 1e-4
    )
    top = search.rank(exported.folder, file, acquire="variance", top=1)["row"][0].as_py()
    assert answers["spread"][top - 1].as_py() == max(answers["spread"].to_pylist())
    refit = search.export(toy.out, toy.folder / "refit", refit=True, where={"method": "tfidf"})
    assert search.evaluate(refit.folder, file).scores["pearson"] > 0.9
    with pytest.raises(StudyError, match="labels are numbers"):
        search.export(toy.out, toy.folder / "sure", precision=0.9)


def test_evaluate_prints_an_error_in_any_unit(toy):
    data = rated(toy, lambda number: number * 1e-9) | {"target": "number"}
    toy.run(toy.study({"method": "tfidf"}, data=data, seeds=1))
    exported = search.export(toy.out, toy.folder / "model")
    printed = (
        CliRunner().invoke(build(), ["evaluate", str(exported.folder), str(toy.folder / "test.csv")]).stdout
    )
    name, score, margin = printed.splitlines()[0].split()
    assert (name, float(score)) == ("MAE", pytest.approx(exported.test["mae"], rel=0.01, abs=0))
    assert 0 < float(margin.lstrip("±")) < float(score)


def test_a_metric_of_numbers_is_added_with_no_training(toy, prices):
    (toy.folder / "mine.py").write_text(
        "from sklearn.metrics import r2_score\ndef r2(labels, predicted): return r2_score(labels, predicted)"
    )
    keys = {"data": prices, "tune": {"lr": [1e-5, 0.01]}}
    toy.run(toy.study(FIXED, **keys))
    assert toy.run(toy.study(FIXED, metric="./mine.py:r2", **keys)).trained == 0
    for trial in toy.trials(stage="final"):
        stored = Results(toy.out).predictions(trial["trial_id"]).to_pydict()
        assert trial["test_./mine.py:r2"] == metrics.r2_score(stored["label"], stored["prediction"])


def test_an_own_model_gets_and_gives_the_numbers_as_they_are(toy, prices):
    (toy.folder / "mine.py").write_text(RIDGE)
    assert toy.run(toy.study({"method": "./mine.py:Counts", "shots": 20}, data=prices)).exit_code == 0
    exported = search.export(toy.out, toy.folder / "model")
    assert exported.test["rmse"] < 30
    found = search.predict(exported.folder, ["happy happy", ""], trust_code=True).read_all()
    assert found["prediction"].to_pylist() == [pytest.approx(5500, abs=20), None]
    with pytest.raises(StudyError, match=r"needs `predict_proba`.*`target: number`"):
        search.plan(toy.study({"method": "./mine.py:Counts"}, data=rated(toy, str)))


@pytest.mark.parametrize(
    ("kind", "method", "format"),
    [
        ("prices", "ensemble", "onnx"),
        ("prices", "probe", "onnx"),
        ("prices", "mlp", "transformers"),
        ("stars", "probe", "onnx"),
        ("stars", "probe", "transformers"),
    ],
)
def test_a_converted_models_card_prints_what_predict_gives(
    toy, request, monkeypatch, capsys, kind, method, format
):
    toy.run(
        toy.study(FIXED | {"method": method, "penalty": 300.0}, data=request.getfixturevalue(kind), seeds=1)
    )
    own, converted = (search.export(toy.out, toy.folder / each, format=each) for each in ("episweep", format))
    code = (converted.folder / "README.md").read_text().split("```python")[1].split("```")[0]
    texts = tiny.rated_rows(12, 7)[0]
    monkeypatch.chdir(converted.folder)
    capsys.readouterr()
    exec(code.replace('["A text.", "Another, somewhat longer text."]', repr(texts)), {})
    printed = capsys.readouterr().out
    is_one_array = (kind, format) == ("prices", "onnx")
    found = (
        printed.strip("[]\n").split() if is_one_array else [line.split()[0] for line in printed.splitlines()]
    )
    wanted = search.predict(own.folder, texts).read_all()["prediction"].to_pylist()
    assert list(map(float, found)) == pytest.approx(list(map(float, wanted)), abs=0.05)


def test_ordered_classes_are_predicted_by_their_median_and_scored_by_their_values(toy, stars):
    (toy.folder / "mine.py").write_text(
        "def mean(labels, probabilities, values): return (probabilities @ values).mean()"
    )
    toy.run(toy.study(FIXED | {"method": "tfidf"}, data=stars, report=["kappa"]))
    values, file = np.array([-2, -1, 0, 0.5, 2]), toy.folder / "test.csv"
    late = table(toy.out, metrics=[f"{toy.folder}/mine.py:mean"])[0]["mean"]
    means = []
    for trial in toy.trials():
        stored = Results(toy.out).predictions(trial["trial_id"]).to_pydict()
        labels, predicted, p = (np.array(stored[name]) for name in ("label", "prediction", "probabilities"))
        assert (predicted == (p.cumsum(1) >= 0.5).argmax(1)).all() and (predicted != p.argmax(1)).any()
        assert trial["test_mae"] == pytest.approx(abs(values[labels] - values[predicted]).mean())
        assert trial["test_spearman"] == pytest.approx(stats.spearmanr(labels, predicted).statistic)
        means.append((p @ values).mean())
    assert late == pytest.approx(np.mean(means))
    exported = search.export(toy.out, toy.folder / "model")
    assert search.evaluate(exported.folder, file).scores["kappa"] == pytest.approx(exported.test["kappa"])
    assert search.report(toy.out).figures


@pytest.mark.parametrize(
    ("target", "keys", "cause"),
    [
        ("classes", {"metric": "mae"}, "mae cannot be measured.*set data.target to ordinal or number"),
        ("number", {"metric": "kappa"}, "kappa cannot be measured.*Use mae, rmse, pearson, spearman; or"),
        ("number", {"report": ["nll"]}, "nll cannot be measured, since the labels of data are numbers"),
        ("number", {"compare": {"method": ["mlp", "prompt"]}}, "method=prompt: .*`target` is number"),
    ],
)
def test_plan_refuses_what_the_target_cannot_give(toy, stars, target, keys, cause):
    with pytest.raises(StudyError, match=cause):
        search.plan(toy.study(data=stars | {"target": target}, **keys))


@pytest.mark.parametrize(("kind", "target"), [("prices", "number"), ("stars", "ordinal")])
def test_init_states_the_target_and_its_study_runs(toy, request, monkeypatch, kind, target):
    request.getfixturevalue(kind)
    monkeypatch.chdir(toy.folder)
    if kind == "prices":
        with pytest.raises(DataError, match="`target: number`"):
            search.plan(toy.study())
    study = search.init(to="first.yaml", **SPLITS)
    assert f"\n  target: {target} " in study.read_text()
    result = toy.run(study, overrides=[f"encoder={toy.encoder}", "decide=null", "shots=5"])
    assert result.exit_code == 0 and "MAE" in str(result.table)
