"""Whole models: `tfidf`, and the user's own in scikit-learn's manner."""

import csv
import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import models
import search
from search.errors import StudyError
from search.placement.allocation import Needs
from search.planning.design import Design
from search.store.results import Results
from search.study import load_study

MINE = """
import json, pickle
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline


class Forest:
    def __init__(self, epochs=3, max_depth=None, ngram_range=(1, 1), random_state=None, device="cpu"):
        assert isinstance(ngram_range, tuple) and device == "cpu"
        trees = RandomForestClassifier(epochs, max_depth=max_depth, max_features=1, random_state=random_state)
        self.steps = make_pipeline(CountVectorizer(ngram_range=ngram_range), trees)

    def fit(self, texts, labels):
        self.classes_ = self.steps.fit(texts, labels).classes_[::-1]

    def predict_proba(self, texts):
        return self.steps.predict_proba(texts)[:, ::-1]


class Saved(Forest):
    gpu = False

    def save(self, folder):
        (folder / "inner").mkdir()
        (folder / "inner" / "forest.bin").write_bytes(pickle.dumps(self))

    @classmethod
    def load(cls, folder):
        return pickle.loads((folder / "inner" / "forest.bin").read_bytes())


class Guess:
    writes = ("diary",)

    def __init__(self, act="well", diary="", seed=0):
        self.act, self.diary = act, diary

    def fit(self, texts, labels):
        self.note(fit=texts, labels=list(labels))
        self.classes_ = range(3) if self.act == "numbers" else sorted(set(labels))[1:]

    def predict_proba(self, texts):
        self.note(predict=texts)
        p = np.random.dirichlet(np.ones(3), len(texts))
        return {"logits": 5 * p, "turned": p.T, "nan": p * np.nan}.get(self.act, p)

    def note(self, **seen):
        if self.diary:
            with open(self.diary, "a") as file:
                print(json.dumps(seen), file=file)


class Picky(Guess):
    def __init__(self, encoder, options=None, count=1, share=1.0):
        print("building")
        assert (options.pop("c"), repr(count), repr(share)) == (100, "1.0", "1")
        assert json.loads(open(encoder + "/config.json").read())
        super().__init__()


class Open(Saved):
    def __init__(self, epochs=3, random_state=None, **keywords):
        print(json.dumps(keywords))
        super().__init__(epochs, random_state=random_state)


class Named:
    def fit(self, texts, labels, classes):
        assert (texts, len(labels)) == ([], 0)
        self.classes_ = classes

    def predict_proba(self, texts):
        return np.tile([0.4, 0.3, 0.2, 0.1], (len(texts), 1))


class Stepping(Saved):
    def __init__(self, strength=1.0, act="scored"):
        super().__init__(random_state=0)
        self.strength, self.act = strength, act

    def fit(self, texts, labels, validation, report):
        print(json.dumps([validation[0], list(validation[1])]))
        super().fit(texts, labels)
        for self.epoch in range(1, 5):
            try:
                report(loss=1 / self.epoch, **({"nll": self.strength} if self.act == "own" else {}))
            except Exception:
                pass

    def predict_proba(self, texts):
        share = self.strength * self.epoch / 5
        return share * super().predict_proba(texts) + (1 - share) / 4


class Terse(Guess):
    def fit(self, texts, labels, report):
        report(0.4)


class Needy(Guess):
    def __init__(self, size):
        pass
"""


@pytest.fixture(autouse=True)
def mine(toy):
    (toy.folder / "mine.py").write_text(MINE)


def study(toy, name, fixed=None, **keys):
    """It names an encoder that does not exist."""
    method = name if name == "tfidf" else f"./mine.py:{name}"
    return toy.study({"encoder": "./nowhere", "method": method, "shots": "all"} | (fixed or {}), **keys)


def split(toy, name):
    with (toy.folder / f"{name}.csv").open() as file:
        return list(map(list, zip(*list(csv.reader(file))[1:], strict=True)))


def assert_scores_as(model, toy, trial):
    (texts, labels), order = split(toy, "test"), np.argsort(model.classes_)
    p, classes = model.predict_proba(texts)[:, order], np.sort(model.classes_)
    assert trial["test_macro_f1"] == pytest.approx(
        metrics.f1_score(labels, classes[p.argmax(1)], average="macro")
    )
    assert trial["test_nll"] == pytest.approx(metrics.log_loss(labels, p), rel=1e-6)
    np.testing.assert_array_equal(
        Results(toy.out).predictions(trial["trial_id"])["probabilities"].to_pylist(), np.float32(p)
    )


def test_an_own_model_scores_what_it_scores_in_a_plain_script(toy):
    keys = {
        "tune": {"max_depth": [None, 1, 2]},
        "compare": {"ngram_range": [[1, 1], [1, 2]]},
        "seeds": [0, 7],
    }
    path = study(toy, "Forest", **keys)
    assert [toy.run(path).trained for _ in range(2)] == [10, 0]
    forest, finals = runpy.run_path(toy.folder / "mine.py")["Forest"], toy.trials(stage="final")
    for trial in finals:
        depth = None if trial["max_depth"] == "None" else int(trial["max_depth"])
        model = forest(3, depth, tuple(json.loads(trial["ngram_range"])), trial["seed"])
        model.fit(*split(toy, "train"))
        assert_scores_as(model, toy, trial)
    assert len({trial["test_nll"] for trial in finals}) == 4


def test_tfidf_is_scikit_learns_pipeline(toy):
    toy.run(study(toy, "tfidf", {"tfidf_penalty": 0.5}, seeds=1))
    vectorizer = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True)
    model = make_pipeline(vectorizer, LogisticRegression(C=2)).fit(*split(toy, "train"))
    [trial] = toy.trials()
    texts, labels = split(toy, "test")
    assert trial["test_nll"] == pytest.approx(metrics.log_loss(labels, model.predict_proba(texts)), rel=1e-5)


def test_it_gets_the_rows_that_a_head_gets_and_no_other_label(toy):
    keys = {"compare": {"method": ["mlp", "./mine.py:Guess"]}, "seeds": 1}
    path = toy.study({"diary": str(toy.diary)}, **keys)
    assert toy.run(path).exit_code == 0
    fitted, *asked = map(json.loads, toy.diary.read_text().splitlines())
    design = Design.of(load_study(path))
    rows = design.first_final(design.cells[0], design.cells[0].probes[0]).row_sets
    assert fitted["fit"] == rows["train"].texts()
    assert asked == [{"predict": rows[part].texts()} for part in rows if part != "train"]
    assert len(fitted["labels"]) == 20
    assert any("has a default for `seed`" in note for note in design.manifest().cells[1].limits)


def printed(toy, trial):
    return json.loads((toy.out / "logs" / f"{trial['trial_id']}.log").read_text())


def test_its_keywords_take_what_the_study_states_and_nothing_else(toy):
    keys = {"data": {"preset": "demo"}, "tune": {"depth": [None]}, "seeds": 1}
    toy.run(study(toy, "Open", {"calibrate": "temperature", "words": "train.csv", "shots": 3}, **keys))
    stated = {"encoder": "./nowhere", "lr": 0.01, "words": str(toy.folder / "train.csv"), "depth": None}
    assert [printed(toy, trial) for trial in toy.trials()] == [stated, stated]
    assert search.export(toy.out, toy.folder / "model").test


def test_with_no_shots_it_has_the_classes_names(toy):
    toy.run(study(toy, "Named", {"shots": 0}, seeds=1))
    [trial] = toy.trials()
    assert (trial["train_labels"], trial["test_nll"]) == (
        0,
        pytest.approx(-np.log([0.4, 0.3, 0.2, 0.1]).mean()),
    )
    with pytest.raises(StudyError, match="nothing to fit"):
        search.plan(study(toy, "tfidf", {"shots": 0}))


def test_the_validation_rows_that_it_asks_for_are_not_those_that_rank_it(toy):
    toy.run(path := study(toy, "Stepping", seeds=1))
    given, design = printed(toy, toy.trials()[0]), Design.of(load_study(path))
    held_out = (
        design.first_final(design.cells[0], design.cells[0].probes[0]).row_sets["test:held-out"].texts()
    )
    rows = list(zip(*split(toy, "validation"), strict=True))
    assert set(zip(*given, strict=True)) == {row for row in rows if row[0] not in held_out} != set(rows)
    assert search.export(toy.out, toy.folder / "model").test
    with pytest.raises(StudyError, match="`fit` asks for some"):
        search.export(toy.out, toy.folder / "refit", refit=True)


@pytest.mark.parametrize("act", ["scored", "own"])
def test_its_reports_give_curves_and_stop_it_early(toy, act):
    keys = {"tune": {"strength": {"low": 0.1, "high": 1.0}}, "search": {"early_stopping": "asha"}}
    path = study(toy, "Stepping", {"act": act}, metric=["nll", "accuracy"], **keys)
    assert [(run.trained, run.failed) for run in (toy.run(path), toy.run(path))] == [(14, 0), (0, 0)]
    curves = pq.read_table(toy.out / "curves.parquet").to_pylist()
    assert {(trial["status"], trial["epochs_run"] == 4) for trial in toy.trials()} == {
        ("ok", True),
        ("pruned", False),
    }
    for trial in toy.trials():
        own = [row for row in curves if row["trial_id"] == trial["trial_id"]]
        assert [row["loss"] for row in own] == [1 / n for n in range(1, trial["epochs_run"] + 1)]
        scores = [row["val_nll"] for row in own]
        if act == "own":
            assert set(scores) == {trial["strength"]}
            assert (trial["val_nll"] == trial["strength"]) == (trial["status"] == "pruned")
        else:
            assert len(set(scores)) == len(scores) and scores[-1] == trial["val_nll"]


def test_a_report_without_a_name_is_told_what_to_write(toy):
    toy.run(study(toy, "Terse", seeds=1))
    assert "as in report(loss=0.4)" in toy.trials()[0]["error"]


@pytest.mark.parametrize(
    ("name", "tuned", "cause"),
    [("Forest", "max_depth", "does not declare `report`"), ("tfidf", "tfidf_penalty", "has no epochs")],
)
def test_early_stopping_that_cannot_act_is_said(toy, name, tuned, cause):
    path = study(toy, name, tune={tuned: [1, 2]}, search={"early_stopping": "asha"})
    assert any(cause in warning for warning in search.plan(path).warnings)


@pytest.mark.ray
def test_ray_gives_the_same_scores(toy):
    path = toy.study(compare={"method": ["./mine.py:Forest", "./mine.py:Guess", "tfidf"]}, metric="auroc")
    toy.run(path, toy.folder / "alone")
    assert toy.run(path, workers=2).exit_code == 0
    assert toy.scores() == toy.scores(toy.folder / "alone")


@pytest.mark.parametrize(("name", "needs_gpu"), [("Forest", True), ("Saved", False), ("tfidf", False)])
def test_it_keeps_a_share_of_a_gpu_unless_it_says_that_it_needs_none(toy, name, needs_gpu):
    needs = Needs.of(Design.of(load_study(study(toy, name)), gpu=True))
    assert (bool(needs.encoder_trials), needs.has_heads, needs.weights) == (needs_gpu, not needs_gpu, 0)


def test_planning_it_imports_no_torch(toy):
    script = (
        f"import search, sys; search.plan({str(study(toy, 'Forest'))!r}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", ["Saved", "tfidf"])
@pytest.mark.parametrize("options", [{}, {"precision": 0.6}, {"refit": True}])
def test_it_is_exported_through_its_own_save_and_load(toy, name, options):
    toy.run(study(toy, name, {"calibrate": "temperature", "character_ngrams": 3} if name == "tfidf" else {}))
    assert (toy.out / "weights").exists() == (name == "tfidf")
    exported = search.export(toy.out, toy.folder / "model", **options)
    (toy.folder / "mine.py").unlink()
    texts, _ = split(toy, "test")
    if name == "Saved":
        with pytest.raises(models.ModelError, match="--trust-code"):
            models.load_model(exported.folder)
    found = models.load_model(exported.folder, trust_code=True).predict(texts)
    if "refit" not in options:
        stored = Results(toy.out).predictions(exported.trial_id)["probabilities"].to_pylist()
        np.testing.assert_allclose(found.probabilities, stored, atol=1e-6)
    assert search.evaluate(exported.folder, toy.folder / "test.csv", trust_code=True).scores["accuracy"] > 0.7
    assert len(search.rank(exported.folder, texts, acquire="diverse_margin", top=3, trust_code=True)) == 3


def test_each_trial_gets_its_settings_as_typed_and_a_local_encoder_that_counts_in_its_id(toy, capfd):
    folder = shutil.copytree(toy.encoder, toy.folder / "local")
    path = study(toy, "Picky", {"encoder": "./local", "options": {"c": 100}, "count": 1.0, "share": 1})
    assert [(run.trained, run.failed) for run in (toy.run(path), toy.run(path))] == [(2, 0), (0, 0)]
    assert "building" not in capfd.readouterr().out
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("{", '{"edited": 1,', 1))
    assert toy.run(path).trained == 2


def test_a_model_with_no_save_is_not_pickled(toy):
    toy.run(study(toy, "Forest"))
    with pytest.raises(models.ModelError, match=r"never pickles a model: give it `save\(self, folder\)`"):
        search.export(toy.out, toy.folder / "model")
    assert not (toy.folder / "model").exists()


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("numbers", "classes_ must hold labels as `fit` got them"),
        ("logits", "numbers from 0 to 1 that add up to 1"),
        ("turned", "gave the shape (3, 40) for 40 texts and 3 classes"),
        ("nan", "not finite"),
    ],
)
def test_a_wrong_answer_fails_the_trial_with_its_cause(toy, act, cause):
    toy.run(study(toy, "Guess", {"act": act}, seeds=1))
    assert cause in toy.trials()[0]["error"]


@pytest.mark.parametrize(
    ("name", "fixed", "cause"),
    [
        ("Needy", {}, "has no default for size"),
        ("Forest", {"max_dept": 3}, "did you mean 'max_depth'"),
        ("tfidf", {"acquire": "margin", "shots": 5}, "cannot acquire labels"),
        ("json", {}, "or a class with `fit` and `predict_proba`"),
    ],
)
def test_what_it_cannot_do_is_refused(toy, name, fixed, cause):
    with pytest.raises(StudyError, match=cause):
        search.plan(study(toy, name, fixed))
