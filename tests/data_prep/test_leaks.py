"""No text stands on two sides of a split, however it is spelt and whoever made the split."""

from itertools import combinations

import pytest

import data_prep
from data_prep import DataError, DataSpec, arrays
from data_prep.cleaning import as_pair, copy_keys
from tests.data_prep.tables import HEADER, numbered


def texts(split):
    return split.texts.to_pylist()


def are_copies(one, other):
    return len(set(copy_keys(arrays.strings([one, other])).tolist())) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("so glad", "So  glad."),
        ("don't go", "don t\ngo"),
        ("«don’t» go…", "DON`T\u00a0GO"),
        ("wide 12", "\uff57\uff49\uff44\uff45\u3000\uff11\uff12\uff01"),
        ("café", "cafe\u0301"),
        ("Straße", "STRASSE"),
        ("οδός", "ΟΔΌΣ"),
        ("很好。", "很好"),
        ("ﾃｽﾄ", "テスト"),
        ("अच्छा है।", "अच्छा है"),
        ("كيف؟\u200f", "كيف"),
        ("❤\ufe0f!", "❤"),
        ("? ?", "??"),
        (as_pair("A dog.", "It barks"), as_pair("a dog", "it barks!")),
    ],
)
def test_case_spacing_and_punctuation_make_no_new_text(one, other):
    assert are_copies(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (":)", ":("),
        ("...", ""),
        ("😀", "😡"),
        ("well 😀", "well 😡"),
        ("sud", "súd"),
        ("कल", "काल"),
        ("C", "C++"),
        ("room 1", "room 2"),
        (as_pair("a b", "c"), as_pair("a", "b c")),
        (as_pair("?", "!"), as_pair("!", "?")),
    ],
)
def test_what_a_text_says_does(one, other):
    assert not are_copies(one, other)


def twice(rows):
    return [*rows, *((text.replace(" ", "  ", 1) + ".", label) for text, label in rows[1:])]


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"group": "user"}])
def test_near_copies_stay_on_one_side(load, options):
    rows = [(*row, n or "user") for n, row in enumerate(twice(numbered(a=30, b=30)))]
    for fold in load(rows, label="label", **options):
        sides = [{tuple(text.strip(".").split()) for text in texts(own)} for own in splits_of(fold)]
        assert sum(map(len, splits_of(fold))) == 120
        assert not any(one & other for one, other in combinations(sides, 2))


def splits_of(dataset):
    return dataset.train, dataset.validation, dataset.test


def test_near_copies_are_reported_and_count_as_one_draw_among_the_test_rows(load, summarise):
    rows = twice(numbered(a=30, b=30))
    assert {found.kind: found.count for found in summarise(rows).findings}["near_copy"] == 60
    for fold in load(rows, folds=3):
        assert len(set(fold.test.groups)) == len(fold.test) / 2


@pytest.mark.parametrize(
    ("options", "fingerprint"),
    [({}, "9398e01f1f3dfcda186f7b3e5dbaef93"), ({"folds": 3}, "38536e2c772eaab123f3af1dc735985d")],
)
def test_rows_with_no_near_copies_keep_the_split_of_stored_results(load, options, fingerprint):
    rows = [*numbered(a=30, b=30), ("TEXT number 1 about a", "a"), (":)", "a"), (":(", "b")]
    assert load(rows, **options)[0].fingerprint == fingerprint


@pytest.fixture
def given(write):
    def given(**splits):
        files = {name: write([HEADER, *rows], f"{name}.csv") for name, rows in splits.items()}
        further = {"tests": {"other": files.pop("other")}} if "other" in files else {}
        return data_prep.load(DataSpec(**files, **further))[0]

    return given


TRAIN, VALIDATION, TEST = (numbered(kind, a=20, b=20)[1:] for kind in ("train", "validation", "test"))


def shouted(rows):
    return [(text.upper() + "!", label) for text, label in rows]


def test_rows_that_the_test_split_has_leave_the_others_and_it_stays_whole(given):
    test = TEST + shouted(TRAIN[:3] + VALIDATION[:2])
    found = given(train=TRAIN + shouted(VALIDATION[1:6]), validation=VALIDATION, test=test)
    assert [texts(split) for split in splits_of(found)] == [
        [text for text, _ in rows] for rows in (TRAIN[3:], VALIDATION[2:], test)
    ]
    assert found.limits == (
        "Rows left out of training and validation, because the test split has their text or a near copy: 6.",
        "Rows left out of training, because the validation split has their text or a near copy: 4.",
    )


def test_validation_is_carved_from_the_rows_that_are_left(given):
    found = given(train=TRAIN, test=TEST + TRAIN[::2])
    assert sorted(texts(found.train) + texts(found.validation)) == sorted(text for text, _ in TRAIN[1::2])


def test_a_validation_split_that_stands_in_for_the_test_stays_whole(given):
    found = given(train=TRAIN, validation=VALIDATION + shouted(TRAIN[:5]))
    assert (len(found.train), len(found.validation), found.test) == (35, 45, None)


def test_one_file_for_validation_and_test_is_only_tested_on(given):
    found = given(train=TRAIN, validation=TEST, test=TEST)
    assert list(map(len, splits_of(found))) == [34, 6, 40]
    assert all(text.startswith("train") for text in texts(found.validation))


@pytest.mark.parametrize("held_out", ["test", "validation", "other"])
def test_data_with_nothing_left_to_train_on_is_refused(given, held_out):
    with pytest.raises(DataError, match=r"has all their texts|other has every text of the train split"):
        given(train=TRAIN, **{held_out: shouted(TRAIN)})


def test_a_further_test_set_takes_its_rows_from_every_fold_but_not_from_the_test_rows(write):
    options = {"file": write([HEADER, *TRAIN]), "folds": 4}
    spec = DataSpec(**options, tests={"other": write([HEADER, *TEST, *shouted(TRAIN[:7])], "other.csv")})
    shared = {text for text, _ in TRAIN[:7]}
    limit = "Rows left out of training and validation, because the test set other has their text or a near "
    for fold, plain in zip(data_prep.load(spec), data_prep.load(DataSpec(**options)), strict=True):
        assert set(texts(fold.train)) == set(texts(plain.train)) - shared
        assert set(texts(fold.validation)) == set(texts(plain.validation)) - shared
        assert (texts(fold.test), len(fold.tests["other"])) == (texts(plain.test), 47)
        assert fold.limits == (limit + "copy: 7.",)
    assert data_prep.summarise(spec).findings[0].message == limit + "copy: 7."


def test_a_group_in_the_test_split_and_another_is_a_limit(load):
    splits = ["train"] * 4 + ["dev"] * 2 + ["test"] * 2
    rows = [(f"text {n}", "ab"[n % 2], splits[n], "pqrspzqy"[n]) for n in range(8)]
    [found] = load([(*HEADER, "split", "user"), *rows], group="user")
    assert found.limits == ("Values of 'user' in both train and test: 1.",)
    assert "Values of 'user' in both train and validation: 1." in found.notes


def test_every_fold_tells_of_a_class_that_one_of_them_lacks(load):
    limits = {fold.limits for fold in load(numbered(a=20, b=20, rare=1), folds=3)}
    assert limits == {tuple(f"Classes missing from {own} in some fold: 'rare'." for own in ("train", "test"))}
