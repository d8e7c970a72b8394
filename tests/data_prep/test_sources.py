"""Folders, patterns, `datasets` folders, and folders laid out like the hub's repositories."""

import gzip
import json

import pyarrow as pa
import pytest

import data_prep
from data_prep import DataError, DataSpec
from data_prep.presets import WOS_AREAS
from tests.data_prep.tables import HEADER, ROWS, as_arrow, as_json_lines, numbered, read

SPLITS = ("train", "validation", "test")


@pytest.fixture
def summary_of(tmp_path):
    return lambda **options: data_prep.summarise(DataSpec(**options), tmp_path)


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    """The library, offline and with a cache of its own."""
    import datasets
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setattr(datasets.config, name, True)
    for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH"):
        monkeypatch.setattr(datasets.config, name, tmp_path / "cache")
    return datasets


def card(configs, extension, features=""):
    lines = ["---", "configs:"]
    for config in configs:
        lines += [f"- config_name: {config}", "  data_files:"]
        lines += [f"  - {{split: {split}, path: {config}/{split}-0.{extension}}}" for split in SPLITS]
    return "\n".join([*lines, features, "---", "# A data set", ""])


def test_a_folder_per_class_equals_the_table(write, summarise, summary_of):
    for n, (text, label) in enumerate(ROWS):
        write(
            f"{text}\r\n".encode("utf-16" if n % 2 else "utf-8"),
            f"set/{label}/{['README', 'b'][n > 0]}{n or ''}.txt",
        )
    write(b"\0\1", "set/NA/.DS_Store")
    assert summary_of(path="set").fingerprint == summarise([HEADER, *ROWS]).fingerprint


def test_a_folder_per_class_may_stand_under_each_split(write, summary_of):
    for split, label, n in (
        (s, label, n) for s in ("train", "test") for label in ("notice", "spam") for n in range(4)
    ):
        write(f"{split} {label} {n}", f"set/{split}/{label}/{n}.txt")
    assert summary_of(path="set").splits["test"] == {"notice": 4, "spam": 4}


def test_a_file_per_class_takes_its_name_as_the_label(write, summary_of):
    write("Fine, really\nGood\n", "set/pos.txt")
    write("Bad\n", "set/neg.txt")
    assert summary_of(path="set").classes == summary_of(file="set/*.txt").classes == {"neg": 1, "pos": 2}


def test_dots_in_a_files_name_stay_in_its_label(write, summary_of):
    write("Pixels\nShaders\n", "set/comp.graphics.txt")
    write(gzip.compress(b"Widgets\n"), "set/comp.windows.x.txt.gz")
    assert summary_of(path="set").classes == {"comp.graphics": 2, "comp.windows.x": 1}


def test_a_study_beside_the_class_files_is_no_class(write, summary_of):
    write("Good\n", "pos.txt")
    write("Bad\n", "neg.txt")
    write("data:\n  path: .\n", "study.yaml")
    assert summary_of(path=".").classes == {"neg": 1, "pos": 1}


def test_a_list_among_tables_is_no_class(write, summary_of):
    write(numbered(a=4, b=4), "set/rows.csv")
    write("a\nb\n", "set/classes.txt")
    with pytest.raises(DataError, match=r"rows\.csv is a table and classes\.txt has one column"):
        summary_of(path="set")


def test_a_table_named_dataset_is_pooled_with_the_others(write, summary_of):
    for name, label in (("dataset_1", "a"), ("extra", "b"), ("dataset_info", "c")):
        write(as_json_lines([{"text": name, "label": label}]), f"set/{name}.json")
    assert summary_of(path="set").classes == {"a": 1, "b": 1}


def test_splits_are_found_by_name_in_any_mix_of_formats(write, summary_of):
    write(numbered(a=4, b=4), "set/my_train.csv")
    write(as_json_lines([{"sentence": "x", "labels": "A"}]), "set/dev.jsonl")
    write([("id", "text"), (1, "no label")], "set/test.csv")
    write("id,label\n", "set/sample_submission.csv")
    summary = summary_of(path="set")
    assert summary.splits == {"train": {"a": 4, "b": 4}, "validation": {"a": 1, "b": 0}}
    assert "test.csv has no labels, so it is not used." in summary.notes
    assert "sample_submission.csv" in summary.notes[0]


def test_two_copies_of_a_split_are_a_question(write, summary_of):
    for name in ("train.csv", "train_clean.csv"):
        write(numbered(a=4, b=4), f"set/{name}")
    with pytest.raises(DataError, match="could each be the train split"):
        summary_of(path="set")


def test_a_missing_file_is_named_with_its_nearest(write, summary_of):
    write(numbered(a=1), "reviews.csv")
    with pytest.raises(DataError, match=r"no file or folder .*review.csv. Did you mean 'reviews.csv'"):
        summary_of(file="review.csv")


def test_a_saved_datasets_folder_gives_splits_and_class_names(datasets, tmp_path, summary_of):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"])
    )
    ids = {"train": [0, 1, 1, 1], "validation": [1, 0], "test": [-1, -1]}
    splits = {
        split: datasets.Dataset.from_dict(
            {"text": [f"{split} {n}" for n in range(len(own))], "label": own}, features
        )
        for split, own in ids.items()
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved", num_shards=dict.fromkeys(ids, 2))
    datasets.load_from_disk(tmp_path / "saved")["train"].map(lambda row: row)
    assert summary_of(path="saved").splits == {
        "train": {"neg": 1, "pos": 3},
        "validation": {"neg": 1, "pos": 1},
    }
    assert summary_of(path="saved/train").classes == {"neg": 1, "pos": 3}


def test_a_repository_is_read_by_config_with_the_class_names_of_its_card(datasets, write, summary_of):
    names = "{class_label: {names: {'0': neg, '1': pos}}}"
    columns = f"[{{name: text, dtype: string}}, {{name: label, dtype: {names}}}]"
    features = f"dataset_info:\n- config_name: big\n  features: {columns}"
    write(card(["small", "big"], "parquet", features), "repo/README.md")
    for config, split in ((config, split) for config in ("small", "big") for split in SPLITS):
        write(
            as_arrow([(f"{split} {n}", min(n, 1)) for n in range(len(config))]),
            f"repo/{config}/{split}-0.parquet",
        )
    assert summary_of(hub="repo", config="big").splits["test"] == {"neg": 1, "pos": 2}
    assert summary_of(path="repo", config="small").classes == {"0": 3, "1": 12}
    assert "Read 'big' of the configs 'small', 'big' (see `config`)." in summary_of(hub="repo").notes


def test_several_configs_and_no_default_are_a_question(datasets, write, summary_of):
    write(card(["small", "big"], "csv"), "repo/README.md")
    for config in ("small", "big"):
        for split in SPLITS:
            write(numbered(a=1, b=1), f"repo/{config}/{split}-0.csv")
    with pytest.raises(DataError, match=r"small.*big.*`config`"):
        summary_of(hub="repo")


def test_labels_in_a_repository_of_csv_files_stay_as_typed(datasets, write, summary_of):
    write(card(["all"], "csv"), "repo/README.md")
    for split in SPLITS:
        write(numbered(**{"1.10": 1, "1.1": 1, "NA": 1}), f"repo/all/{split}-0.csv")
    assert summary_of(hub="repo").classes == {"1.1": 3, "1.10": 3, "NA": 3}


def test_a_preset_asks_the_hub_for_its_set_at_the_revision_named(
    datasets, monkeypatch, write, tmp_path, summary_of
):
    write(card(["raw", "simplified"], "parquet"), "repo/README.md")
    for split in SPLITS:
        table = pa.table({"text": list("abcd"), "labels": [[17], [2], [27], [2, 17]], "id": list("wxyz")})
        write(as_arrow(table), f"repo/simplified/{split}-0.parquet")
        write(as_arrow(table[:1]), f"repo/raw/{split}-0.parquet")
    asked, build = [], datasets.load_dataset_builder

    def from_local_copy(name, config, revision):
        asked.append((name, config, revision))
        return build(str(tmp_path / "repo"), config)

    monkeypatch.setattr(datasets, "load_dataset_builder", from_local_copy)
    assert summary_of(preset="goemotions", revision="v1").classes == {"anger": 3, "joy": 3}
    assert asked == [("google-research-datasets/go_emotions", "simplified", "v1")]


def test_a_set_that_cannot_be_reached_gets_a_short_message(datasets, summary_of):
    with pytest.raises(DataError, match=r"cannot load the data set 'dair-ai/emotion'.*`path`"):
        summary_of(preset="emotion")


def test_csfd_groups_the_stars_of_the_hubs_columns(datasets, write, summary_of):
    write(card(["default"], "jsonl"), "repo/README.md")
    for split in SPLITS:
        rows = (
            {"item_title": "Film", "rating_str": "*" * n, "rating_int": n, "comment": f"{n}0%! {split}"}
            for n in range(6)
        )
        write(as_json_lines(rows), f"repo/default/{split}-0.jsonl")
    summary = summary_of(preset="csfd", path="repo")
    assert summary.splits["test"] == {"negative": 2, "neutral": 2, "positive": 2}
    assert summary.examples == {"negative": "00%! train", "neutral": "20%! train", "positive": "40%! train"}


def test_wos_keeps_its_pairs_of_domain_and_area_and_splits_them_anew(datasets, write, summary_of):
    write(card(["default"], "jsonl"), "repo/README.md")
    pairs = [("Psychology ", " Depression"), ("Medical", "Depression"), ("ECE", "Electricity")] * 10
    for split in SPLITS:
        rows = ({"abstract": f"{split} {n}", "domain": d, "area": a} for n, (d, a) in enumerate(pairs))
        write(as_json_lines(rows), f"repo/default/{split}-0.jsonl")
    summary = summary_of(preset="wos", path="repo")
    assert summary.splits["train"] == {"Depression": 21, "Electricity": 21}
    assert summary.tree == {"ECE": ("Electricity",), "Psychology": ("Depression",)}


def test_wos_reads_its_original_files_and_checks_that_they_match(write, tmp_path):
    write('first, "quoted\nsecond\n', "wos/X.txt")
    write("0\n10", "wos/Y.txt")
    write("0\n2", "wos/YL1.txt")
    assert read(tmp_path / "wos", preset="wos") == [
        ('first, "quoted', "Electricity"),
        ("second", WOS_AREAS["biochemistry"][3]),
    ]
    write("0\n1", "wos/YL1.txt")
    with pytest.raises(DataError, match=r"line 2 .* no class of WOS-5736"):
        read(tmp_path / "wos", preset="wos")


def test_wos_uses_the_hub_split_that_is_named_validate(datasets, write, summary_of):
    write(card(["default"], "jsonl").replace("validation", "validate"), "repo/README.md")
    for split in ("train", "validate", "test"):
        rows = ({"abstract": f"{split} {n}", "domain": "ECE", "area": "Electricity"} for n in range(5))
        write(as_json_lines(rows), f"repo/default/{split}-0.jsonl")
    assert summary_of(preset="wos", path="repo").rows == 15


def test_a_file_named_validate_is_the_validation_split(write, summary_of):
    write(numbered(a=4, b=4), "set/train.csv")
    write(numbered(a=1, b=2), "set/validate.csv")
    assert summary_of(path="set").splits["validation"] == {"a": 1, "b": 2}


@pytest.mark.parametrize("hidden", ["-1", "-1.0"])
def test_a_split_whose_labels_are_all_minus_one_is_unlabelled(write, summary_of, hidden):
    for split in ("train", "dev"):
        write(numbered(split, **{"0": 2, "1": 2}), f"set/{split}.csv")
    write(numbered(**{hidden: 3}), "set/test.csv")
    summary = summary_of(path="set", names=["no", "yes"])
    assert summary.splits == {split: {"no": 2, "yes": 2} for split in ("train", "validation")}
    assert "Every label of the test split is -1, so it is unlabelled and not used." in summary.notes
    write(numbered("train", **{hidden: 2, "1": 2}), "set/train.csv")
    assert summary_of(path="set").splits["test"][hidden] == 3


@pytest.mark.parametrize("call", [data_prep.load, data_prep.summarise])
def test_splits_that_share_no_class_are_refused(write, call):
    files = {
        "train": write(numbered(**{"0": 9, "1": 9}), "train.csv"),
        "test": write(numbered(**{"0.0": 2, "1.0": 2}), "test.csv"),
    }
    with pytest.raises(DataError, match=r"test split shares no class.*'0\.0', '1\.0'.*`rename`"):
        call(DataSpec(**files))
    assert call(DataSpec(**files, rename={"0.0": "0", "1.0": "1"}))


def test_a_file_beside_the_one_with_all_splits_is_not_trained_on(write, summary_of):
    write(json.dumps(dict.fromkeys(SPLITS, numbered(a=2, b=2)[1:])), "set/data.json")
    write(json.dumps({"letters": ["a", "b"], "others": ["c"]}), "set/domains.json")
    assert summary_of(path="set").classes == {"a": 6, "b": 6}


def test_a_hub_set_of_csv_files_loads_offline_once_it_was_fetched(
    datasets, monkeypatch, write, tmp_path, summary_of
):
    write(card(["all"], "csv"), "repo/README.md")
    for split in SPLITS:
        write(numbered(**{"1.10": 1, "NA": 1}), f"repo/all/{split}-0.csv")
    with monkeypatch.context() as online:
        build = datasets.load_dataset_builder
        online.setattr(datasets, "load_dataset_builder", lambda *_, **__: build(str(tmp_path / "repo")))
        fetched = summary_of(hub="someone/set")
    assert summary_of(hub="someone/set").fingerprint == fetched.fingerprint
    with pytest.raises(DataError, match="cannot load"):
        summary_of(hub="someone/set", revision="other")

    # A copy that `datasets` converted has guessed the labels' types.
    build(str(tmp_path / "repo")).download_and_prepare()
    (tmp_path / "cache" / "repo").rename(tmp_path / "cache" / "someone___set")
    assert summary_of(hub="someone/set").classes == {"1.10": 3, "NA": 3}
