"""A DataFrame or a `datasets` object gives what the same rows give in a file."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import episweep
from search.remote.staging import stage
from search.study import load_study

SPLITS = ("train", "validation", "test")


@pytest.fixture
def frames(toy):
    return {split: pd.read_csv(toy.folder / f"{split}.csv") for split in SPLITS}


def as_dataset(frame):
    """With class ids, and with rows that `select` hides but does not remove."""
    doubled = pd.concat([frame, frame.assign(text="hidden")]).sort_index(kind="stable")
    rows = datasets.Dataset.from_pandas(doubled, preserve_index=False).class_encode_column("label")
    return rows.select(range(0, len(doubled), 2))


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.sample(frac=1, random_state=0).astype({"label": "category"}),
        lambda frame: frame.set_index("text"),
        lambda frame: frame.set_axis([0, 1], axis=1),
        lambda frame: frame.assign(vector=[np.ones((2, 2))] * len(frame), other=[object()] * len(frame)),
        lambda frame: pd.concat([frame, pd.DataFrame({"text": [None, "x"], "label": ["a", np.nan]})]),
        pa.Table.from_pandas,
        as_dataset,
    ],
)
def test_each_form_holds_the_rows_of_the_file(toy, frames, form):
    found, clean = episweep.data(form(frames["train"])), episweep.data(toy.folder / "train.csv")
    assert (found.fingerprint, found.classes) == (clean.fingerprint, clean.classes)


@pytest.mark.parametrize("labels", [[1, 2, np.nan], [1.0, "2", None], [np.int64(1), 2, pd.NA]])
def test_whole_numbers_stay_whole_beside_missing_labels(labels):
    frame = pd.DataFrame({"text": [f"text number {n}" for n in range(60)], "label": labels * 20})
    assert episweep.data(frame).classes == {"1": 20, "2": 20}


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([1, 7] * 30, [0, 5, 10]),
        pd.PeriodIndex(["2020-01", "2020-02"] * 30, freq="M"),
        [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]] * 30,
    ],
)
def test_bins_periods_and_float_marks_are_the_labels_of_the_same_csv(tmp_path, labels):
    frame = pd.DataFrame({"text": [f"text number {n}" for n in range(60)], "label": labels, "source": "web"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    options = {"several_labels": "multi"} if isinstance(labels, list) else {}
    assert episweep.data(frame, **options).classes == episweep.data(tmp_path / "rows.csv", **options).classes


def test_a_study_has_the_trials_of_the_same_rows_in_files(toy, frames):
    study = {"fixed": {"method": "tfidf", "shots": 5}, "seeds": 2}
    assert toy.run(study | {"data": {split: toy.folder / f"{split}.csv" for split in SPLITS}}).trained == 2
    whole = datasets.DatasetDict({split: as_dataset(frame) for split, frame in frames.items()})
    for data in (frames, whole, {"file": whole, "text": "text"}):
        assert toy.run(study | {"data": data}).trained == 0
    frames["train"] = frames["train"].assign(text=frames["train"].text + " indeed")
    assert toy.run(study | {"data": frames}).trained == 2
    assert episweep.export(toy.out, toy.folder / "model", refit=True).folder


def test_the_rows_travel_with_a_job_and_leave_with_the_cache(toy, frames):
    study = load_study(
        {"datasets": {"a": frames["train"], "b": frames | {"tests": {"more": frames["test"]}}}}
    )
    bundle, _ = stage(study)
    assert sum(name.endswith(".parquet") for name in bundle._files) == 3
    assert {entry.recipe for entry in episweep.clear_cache()} == {"the rows of a DataFrame"}
    assert not list((toy.folder / "cache").rglob("*.parquet"))


def test_init_saves_the_rows_beside_the_study(toy, frames):
    study = episweep.init(frames["train"], toy.folder / "new" / "mine.yaml", test=frames["test"])
    files = episweep.data(toy.folder / "train.csv", test=toy.folder / "test.csv")
    assert episweep.data(study).fingerprint == files.fingerprint
    assert len(list(study.parent.glob("mine.*.parquet"))) == 2
    with pytest.raises(episweep.DataError, match="names the column 'absent'"):
        episweep.init(frames["validation"], study, force=True, label="absent")
    assert len(list(study.parent.iterdir())) == 3


def test_a_model_reads_a_frame_as_it_reads_the_file(toy, frames):
    toy.run({"data": frames, "fixed": {"method": "tfidf", "shots": 5}, "seeds": 1})
    model, file = episweep.export(toy.out, toy.folder / "model").folder, toy.folder / "test.csv"
    clean = episweep.predict(model, file, keep="label").read_all()
    for rows in (frames["test"], as_dataset(frames["test"])):
        assert episweep.predict(model, rows, keep="label").read_all() == clean
        assert episweep.evaluate(model, rows).scores == episweep.evaluate(model, file).scores
        assert episweep.rank(model, rows, top=5) == episweep.rank(model, file, top=5)
    gap = episweep.predict(model, pd.DataFrame({"text": [None, "a text"]}, index=[7, 3])).read_pandas()
    assert gap.prediction.isna().tolist() == [True, False]
    numbered = pd.concat([frames["test"]] * 9).sample(frac=1, random_state=0)
    numbered = numbered.set_axis(pd.RangeIndex(len(numbered), 0, -1, name="id"))
    assert len(numbered) > 256
    joined = numbered.merge(episweep.predict(model, numbered, keep="id").read_pandas(), on="id")
    assert joined.text_x.tolist() == joined.text_y.tolist() == numbered.text.tolist()
    with pytest.raises(episweep.DataError, match="pass one of test"):
        episweep.predict(model, datasets.DatasetDict(test=rows))


def test_what_is_no_data_is_refused_by_name(frames):
    with pytest.raises(episweep.DataError, match="a DataFrame or a Dataset, not a Series"):
        episweep.data(frames["test"].text)
    with pytest.raises(episweep.DataError, match="apply it with `map`"):
        episweep.data(as_dataset(frames["test"]).with_transform(dict))
    with pytest.raises(episweep.DataError, match="an IterableDataset is a stream"):
        episweep.data(as_dataset(frames["test"]).to_iterable_dataset())
    with pytest.raises(episweep.StudyError, match="a DataFrame is data, not a study"):
        episweep.plan(frames["test"])
    with pytest.raises(episweep.DataError, match="has no columns"):
        episweep.plan({"data": pd.DataFrame()})
