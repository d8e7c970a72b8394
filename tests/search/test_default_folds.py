"""Where episweep makes the split, a study that decides tests on every row."""

import json
import shutil

import pytest

import search
from search.errors import StudyError
from search.planning.design import Design
from search.remote.staging import stage
from search.serving import recorded
from search.study import load_study
from tests.data_prep.tables import as_csv, numbered


def study(toy, data=None, most=10, **keys):
    defaults = {"variants": {"plain": {}, "wider": {"hidden_size": 51}}, "seeds": 1}
    defaults |= {"data": {"file": "train.csv"} | (data or {}), "decide": {"margin": 0.05, "most": most}}
    return toy.study(**defaults | keys)


def folds_of(path):
    return [fold.dataset for fold in Design.of(load_study(path)).sources["data"]]


def test_every_row_is_tested_once(toy):
    tested = [text for fold in folds_of(study(toy)) for text in fold.test.texts.to_pylist()]
    [plain] = folds_of(study(toy, decide=None))
    rows = [text for split in (plain.train, plain.validation, plain.test) for text in split.texts.to_pylist()]
    assert sorted(tested) == sorted(rows)


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({}, 5),
        ({"most": 3}, 3),
        ({"most": 9, "search": {"repeats": 2}}, 4),
        ({"most": 5, "search": {"repeats": 3}}, 1),
        ({"data": {"folds": 2}}, 2),
        ({"data": {"split": [0.7, 0.15, 0.15]}}, 1),
        ({"data": {"file": None, "train": "train.csv", "test": "test.csv"}}, 1),
        ({"data": {"file": None, "train": "train.csv", "validation": "validation.csv"}}, 1),
    ],
)
def test_what_the_study_and_the_data_say_comes_first(toy, keys, count):
    assert len(folds_of(study(toy, **keys))) == search.data(study(toy, **keys)).folds == count


@pytest.mark.parametrize(("groups", "count"), [(20, 5), (8, 4), (3, 1)])
def test_few_groups_make_fewer_folds(toy, groups, count):
    rows = [(f"text {n}", "ab"[n // 30], n % groups) for n in range(60)]
    (toy.folder / "few.csv").write_text(as_csv([("text", "label", "user"), *rows]))
    assert len(folds_of(study(toy, {"file": "few.csv", "group": "user"}))) == count


def test_few_unknown_rows_make_fewer_folds_and_no_refusal(toy):
    (toy.folder / "few.csv").write_text(as_csv(numbered(a=20, b=20, odd=3)))
    path = study(toy, {"file": "few.csv", "unknown": "odd"}, report=["ood_auroc"])
    assert [len(fold.unknown_test) for fold in folds_of(path)] == [1, 1, 1]


def test_a_submitted_study_makes_the_same_folds(toy):
    path = study(toy)
    bundle, sent = stage(load_study(path))
    shutil.unpack_archive(bundle.write(toy.folder), toy.folder / "sent")
    here, there = ([fold.fingerprint for fold in folds_of(own)] for own in (path, toy.folder / "sent" / sent))
    assert here == there and len(there) == 5


def test_export_trains_again_on_the_winners_fold(toy):
    toy.run(study(toy, most=5, keep_models=False))
    assert {row["repeat"] for row in toy.trials()} == set(range(5))
    search.export(toy.out, toy.folder / "model")
    assert json.loads((toy.folder / "model" / "model.json").read_text())["settings"]["method"] == "mlp"


def test_an_output_that_decided_on_one_split_still_finds_its_rows(toy):
    plain = Design.of(load_study(study(toy, decide=None)))
    older = plain.manifest().model_copy(update={"study": dict(load_study(study(toy)).raw)})
    assert recorded.row_source(older, "data", 3, toy.folder).digests() == plain.sources["data"][0].digests()


def test_an_output_whose_splits_shared_a_text_is_told_why_its_rows_are_gone(toy, monkeypatch):
    with (toy.folder / "test.csv").open("a") as file:
        file.write((toy.folder / "train.csv").read_text().splitlines()[1])
    with monkeypatch.context() as earlier:
        earlier.setattr("data_prep.splitting._among_given", lambda corpus: (corpus.given, []))
        toy.run(toy.study(keep_models=False))
    with pytest.raises(StudyError, match=r"copies of a text.*Run the study again"):
        search.export(toy.out, toy.folder / "model")
