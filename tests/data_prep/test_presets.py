"""The demo's sample, and the real data sets with their published counts."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import data_prep
from data_prep import DataError, DataSpec
from data_prep.presets import DEMO_FILE
from tests.data_prep.tables import numbered


def test_the_demo_has_fixed_balanced_splits_a_tree_and_no_flaws():
    [data] = data_prep.load(DataSpec(preset="demo"))
    counts = [np.bincount(split.labels).tolist() for split in (data.train, data.validation, data.test)]
    assert counts == [[40] * 6, [15] * 6, [25] * 6]
    assert data.notes == ()
    assert "{mask}" in data.settings["template"]


def test_the_demos_tree_is_that_of_its_file():
    path = DEMO_FILE
    by_column = data_prep.summarise(DataSpec(file=path, tree="coarse"))
    assert by_column.fingerprint == data_prep.summarise(DataSpec(preset="demo")).fingerprint


def test_loading_imports_no_slow_library():
    code = "import sys, data_prep as d; d.load(d.DataSpec(preset='demo', folds=2)); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "pyarrow" in modules
    assert not {"pandas", "datasets", "sklearn", "scipy", "openpyxl"} & set(modules)


def test_the_study_overrides_its_preset(write):
    path = write(numbered(joy=9, grief=9, neutral=9))
    [data] = data_prep.load(
        DataSpec(preset="goemotions", path=path, drop=[], tree="ekman", words={"joy": "glad"})
    )
    assert data.coarse_classes == ("joy", "neutral", "sadness")
    assert data.words == (("grief",), ("glad",), ("neutral",))
    with pytest.raises(DataError, match="Did you mean 'ekman'"):
        data_prep.load(DataSpec(preset="goemotions", path=path, tree="eckman"))


TREC = {"train": "extra/trec/train_5500.label", "test": "extra/trec/TREC_10.label", "tree_separator": ":"}


@pytest.mark.real
@pytest.mark.parametrize(
    ("options", "sizes", "classes", "coarse"),
    [
        ({"preset": "emotion", "path": "emotion"}, [16_000, 2000, 2000], 6, 3),
        ({"preset": "goemotions", "path": "goemotions", "clean": True}, [23_485, 2956, 2984], 27, 3),
        ({"preset": "goemotions", "path": "goemotions", "tree": "ekman"}, [23_485, 2956, 2984], 27, 6),
        ({"path": "goemotions", "names": "goemotions/emotions.txt"}, [36_308, 4548, 4590], 28, 28),
        ({"path": "goemotions", "several_labels": "first"}, [43_410, 5426, 5427], 28, 28),
        ({"path": "extra/banking77"}, [10_003 - 1500, 1500, 3080], 77, 77),
        (TREC, [5452 - 818, 818, 500], 50, 6),
        ({"path": "extra/clinc150"}, [15_100, 3100, 5500], 151, 151),
        ({"file": "extra/clinc150/data_full.json", "drop": "oos"}, [15_000, 3000, 4500], 150, 150),
    ],
)
def test_real_sets_with_splits_have_their_published_sizes(real_data, options, sizes, classes, coarse):
    [data] = data_prep.load(DataSpec(**options), real_data)
    left_out = sum(int(limit.split()[-1][:-1]) for limit in data.limits if limit.startswith("Rows left out"))
    assert left_out < 0.02 * sizes[0]
    assert (len(data.train) + len(data.validation) + left_out, len(data.test)) == (sum(sizes[:2]), sizes[2])
    assert sizes[1] - left_out <= len(data.validation) <= sizes[1] + 2
    assert (len(data.classes), len(data.coarse_classes)) == (classes, coarse)


@pytest.mark.real
@pytest.mark.parametrize(
    ("options", "rows", "classes", "some"),
    [
        ({"file": "emotion/test.txt"}, 2000, 6, {"joy": 695, "surprise": 66}),
        ({"preset": "goemotions", "file": "goemotions/train.tsv"}, 23_485, 27, {"grief": 39}),
        ({"file": "wos/wos11967_test.tsv", "tree_separator": "."}, 2420, 34, {"1.3": 11, "4.4": 91}),
        ({"file": "wos/Data1k.txt", "label": "area"}, 1000, 131, {}),
        ({"file": "wos/Data1k.txt", "label": "Domain"}, 1000, 7, {}),
        ({"preset": "wos", "path": "wos"}, 137, 11, {}),
        ({"path": "csfd/csfd-cs-sk"}, 27_864, 6, {"0": 1236, "5": 5808}),
        ({"preset": "csfd", "path": "csfd/csfd-cs-sk"}, 27_864, 3, {"negative": 3060, "neutral": 10_617}),
        ({"path": "csfd/kinit-sk"}, 677, 3, {"-1": 314, "0": 57, "1": 306}),
        ({"file": "extra/trec/TREC_10.label"}, 500, 42, {}),
    ],
)
def test_real_sets_have_their_published_counts(real_data, options, rows, classes, some):
    summary = data_prep.summarise(DataSpec(**options), real_data)
    assert (summary.rows, len(summary.classes)) == (rows, classes)
    assert some.items() <= summary.classes.items()


COARSE = {"tree_separator": ":", "level": "coarse"}
DOMAINS = {"tree_separator": ".", "level": "coarse"}
KINIT = {
    "accomodation": 89,
    "books": 91,
    "cars": 95,
    "games": 91,
    "mobiles": 109,
    "movies": 84,
    "stress": 118,
}


@pytest.mark.real
@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"file": "emotion/train.txt"}, [2159, 1937, 5362, 1304, 4666, 572]),
        ({"file": "emotion/val.txt"}, [275, 212, 704, 178, 550, 81]),
        ({"file": "emotion/test.txt"}, [275, 224, 695, 159, 581, 66]),
        ({"file": "wos/wos11967_test.tsv", **DOMAINS}, [302, 228, 398, 388, 425, 329, 350]),
        ({"file": "csfd/csfd-cs-sk/*.txt"}, [1236, 1824, 3543, 7074, 8379, 5808]),
        ({"file": "extra/banking77/test.csv"}, [40] * 77),
        ({"file": "extra/trec/train_5500.label", **COARSE}, [86, 1162, 1250, 1223, 835, 896]),
        ({"file": "extra/trec/TREC_10.label", **COARSE}, [9, 138, 94, 65, 81, 113]),
    ],
)
def test_real_files_have_their_published_rows_in_every_class(real_data, options, counts):
    assert list(data_prep.summarise(DataSpec(**options), real_data).classes.values()) == counts


@pytest.mark.real
@pytest.mark.parametrize(("topic", "rows"), KINIT.items())
def test_each_file_of_slovak_sentences_loads_alone(real_data, topic, rows):
    spec = DataSpec(file=f"csfd/kinit-sk/kinit_golden_{topic}.csv")
    assert data_prep.summarise(spec, real_data).rows == rows


@pytest.mark.real
@pytest.mark.parametrize(
    ("options", "repeated", "conflicting", "overlaps"),
    [
        ({"path": "emotion"}, 31, 30, [14, 6]),
        # One repeat differs only in padding: 183 and 58 before texts are trimmed.
        ({"path": "goemotions", "several_labels": "keep"}, 184, 59, [303, 137]),
    ],
)
def test_the_known_flaws_of_real_sets_are_found(real_data, options, repeated, conflicting, overlaps):
    findings = data_prep.summarise(DataSpec(**options), real_data).findings
    assert [(found.kind, found.count) for found in findings[:2]] == [
        ("repeated", repeated),
        ("conflicting", conflicting),
    ]
    assert [found.count for found in findings if found.kind == "overlap"] == overlaps


@pytest.mark.real
def test_the_real_labels_of_wos_5736_get_their_names(real_data, tmp_path):
    for name in ("Y.txt", "YL1.txt"):
        shutil.copy(real_data / "wos" / "WOS5736-labels" / name, tmp_path)
    (tmp_path / "X.txt").write_text("".join(f"stand-in abstract {n}\n" for n in range(5736)))
    table = (real_data / "wos" / "WOS5736-labels" / "classes.tsv").read_text().splitlines()[1:]
    expected = {line.split("\t")[4]: int(line.split("\t")[5]) for line in table}
    assert data_prep.summarise(DataSpec(preset="wos", path=tmp_path)).classes == expected
