"""Columns, labels, trees and words."""

import pytest
from pydantic import ValidationError

from data_prep import DataError, DataSpec, clean
from tests.data_prep.tables import HEADER, ROWS, as_json_lines, numbered, read

MOODS = numbered(joy=6, love=5, anger=4, other=3)


def test_columns_are_found_by_content_among_ids(write):
    rows = [
        ("nr", "dojem", "kod", "veta"),
        *((n, label, f"x{n}", text) for n, (text, label) in enumerate(ROWS)),
    ]
    assert read(write(rows)) == ROWS


def test_two_likely_columns_are_a_question_that_names_both(write):
    path = write([("text", "topic", "sentiment"), *((text, "film", label) for text, label in ROWS)])
    with pytest.raises(DataError, match=r"'topic'.*'sentiment'.*`label`"):
        read(path)
    assert read(path, label="Sentiment") == read(path, label="3") == ROWS
    with pytest.raises(DataError, match="Did you mean 'sentiment'"):
        read(path, label="sentimnet")


def test_text_columns_are_joined_in_the_order_named(write):
    path = write([("body", "title", "label"), ("the body", "Title ", "a"), ("alone", "", "b")])
    assert read(path, text=["title", "body"]) == [("Title the body", "a"), ("alone", "b")]


def test_free_text_is_refused_as_the_label(write):
    with pytest.raises(DataError, match=r"free text.*`label`"):
        read(write([HEADER, *ROWS]), text="label", label="text")


def test_labels_stay_as_typed_and_sort_naturally(summarise):
    rows = [
        HEADER,
        *((f"text {n}", label) for n, label in enumerate(["None", "10", "1.10", "NA", "2", "1.1"] * 2)),
    ]
    assert list(summarise(rows).classes) == ["1.1", "1.10", "2", "10", "NA", "None"]


def test_case_is_joined_to_the_commonest_spelling_and_said(summarise):
    rows = [*numbered(joy=3, anger=3), ("one more", " JOY ")]
    summary = summarise(rows)
    assert summary.classes == {"anger": 3, "joy": 4}
    assert any("'JOY'" in note for note in summary.notes)
    assert summarise(rows, keep_case=True).classes == {"anger": 3, "JOY": 1, "joy": 3}


@pytest.mark.parametrize(
    "cell",
    [
        "joy,anger",
        "joy; anger",
        "joy|anger",
        "['joy', 'anger']",
        "joy#anger",
        '{"choices": ["joy", "anger"]}',
    ],
)
def test_rows_with_several_labels_are_left_out_or_given_their_first(summarise, cell):
    rows = [*numbered(joy=3, anger=3), ("both", cell)]
    summary = summarise(rows)
    assert (summary.rows, summary.rows_read) == (6, 7)
    assert any("several labels, left out" in note and "row 7" in note for note in summary.notes)
    assert summarise(rows, several_labels="first").classes == {"anger": 3, "joy": 4}
    assert len(summarise(rows, several_labels="keep").classes) == 3


def test_a_comma_inside_a_name_is_not_several_labels(summarise):
    assert summarise(numbered(**{"arts, culture": 2, "sport": 2})).classes == {"arts, culture": 2, "sport": 2}


def test_lists_of_ids_get_names_from_a_list_or_a_file(summarise, write):
    content = as_json_lines(
        {"text": f"text {n}", "labels": ids} for n, ids in enumerate([[0], [1], [1], [0, 1], []])
    )
    assert summarise(content, names=["no", "yes"]).classes == {"no": 1, "yes": 2}
    assert summarise(content, names=str(write("no\nyes\n", "names.txt"))).classes == {"no": 1, "yes": 2}
    with pytest.raises(DataError, match="not the labels '2'"):
        summarise(numbered(**{"0": 2, "2": 2}), names=["no", "yes"])


def test_labels_are_renamed_then_merged_then_dropped(summarise):
    summary = summarise(MOODS, rename={"anger": "rage"}, merge={"good": ["joy", "love"]}, drop="other")
    assert summary.classes == {"good": 11, "rage": 4}
    assert "Rows labelled 'other', left out: 3." in summary.notes
    assert summarise(MOODS, keep=["joy", "anger"]).classes == {"anger": 4, "joy": 6}
    assert summarise(MOODS, rename={"joy": "love", "love": "joy"}).classes["joy"] == 5


@pytest.mark.parametrize(
    "options",
    [
        {"rename": {"angre": "x"}},
        {"merge": {"x": ["angre"]}},
        {"drop": "angre"},
        {"words": {"angre": "x"}},
        {"tree": {"x": "angre"}},
    ],
)
def test_a_misspelt_label_is_refused_with_the_nearest(summarise, options):
    with pytest.raises(DataError, match="Did you mean 'anger'"):
        summarise(MOODS, **options)


def test_a_tree_from_a_mapping_gives_coarse_classes_and_words(load):
    [data] = load(
        MOODS,
        tree={"good": ["joy", "love"], "bad": "anger"},
        words={"joy": ["glad", "happy"], "bad": "awful"},
    )
    assert data.classes == ("anger", "joy", "love", "other")
    assert [data.coarse_classes[n] for n in data.coarse_of] == ["bad", "good", "good", "other"]
    assert data.words == (("anger",), ("glad", "happy"), ("love",), ("other",))
    assert data.coarse_words == (("awful",), ("good",), ("other",))


def test_without_a_tree_each_class_is_its_own(load):
    [data] = load(MOODS)
    assert (data.coarse_classes, data.coarse_of) == (data.classes, (0, 1, 2, 3))


def test_a_tree_from_a_separator(summarise):
    rows = numbered(**{"LOC:city": 2, "LOC:other": 2, "NUM:other": 2})
    assert summarise(rows, tree_separator=":").tree == {
        "LOC": ("LOC:city", "LOC:other"),
        "NUM": ("NUM:other",),
    }


def test_a_label_under_two_values_of_the_tree_column_is_two_classes(summarise):
    pairs = [("pain", "body"), ("pain", "mind"), ("fear", "Mind "), ("fear", "")] * 2
    summary = summarise(
        [("text", "label", "area"), *((f"t {n}", *pair) for n, pair in enumerate(pairs))], tree="area"
    )
    assert summary.tree == {"body": ("body/pain",), "mind": ("fear", "mind/pain")}
    assert summary.classes == {"body/pain": 2, "fear": 4, "mind/pain": 2}


@pytest.mark.parametrize(
    ("typed", "cleaned"),
    [
        ("@bob_1 Didn't like it... 0/10 :(", "Didnt like it"),
        ("ask /u/some-one, or ann@example.org", "ask or ann example org"),
        ("Ťažké ľúbiť – 好 ❤️ हिन्दी", "Ťažké ľúbiť 好 हिन्दी"),
    ],
)
def test_cleaning_keeps_only_letters_of_every_script(typed, cleaned):
    assert clean([typed]) == [cleaned]


def test_a_text_that_cleaning_empties_is_kept_and_reported(summarise):
    summary = summarise([HEADER, *ROWS, ("10/10!", "kladný")], clean="true")
    assert summary.rows == 9
    assert [finding.count for finding in summary.findings if finding.kind == "empty"] == [1]


def test_very_long_texts_are_cut_and_that_is_said(write, summarise):
    rows = [HEADER, ("word " * 100_000, "NA"), *ROWS]
    assert len(read(write(rows))[0][0]) == 50_000
    assert any("cut to 50,000 characters" in note for note in summarise(rows).notes)


def test_scalars_typed_as_text_are_coerced():
    spec = DataSpec(
        file="a", split=["0.8", "0.2"], header="no", seed="3", rename={"1.10": "no"}, separator="tab"
    )
    assert (spec.split, spec.header, spec.seed, spec.separator) == ((0.8, 0.2), False, 3, "\t")
    assert spec.rename == {"1.10": "no"}


def test_local_paths_are_those_of_files_only():
    assert DataSpec(train="a", test="b", names="c").local_paths() == {"train": "a", "test": "b", "names": "c"}
    assert DataSpec(hub="a/b", names=["x", "y"]).local_paths() == {}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "where the rows are"),
        ({"file": "a", "train": "b"}, "keep one"),
        ({"file": "a", "test": "b"}, "go with `train`"),
        ({"file": "a", "split": [0.5, 0.1]}, "add up to 0.6"),
        ({"file": "a", "split": [0.5, 0.5], "folds": 2}, "exclude each other"),
        ({"file": "a", "encoding": "klingon"}, "no encoding"),
        ({"preset": "emotoin"}, "Did you mean 'emotion'"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(ValidationError, match=cause):
        DataSpec(**options)


@pytest.mark.parametrize(
    ("labels", "alike"),
    [
        (["good", "good."], True),
        (["good", "Good."], True),
        (["好", "好。"], True),
        (["very bad", "very_bad"], True),
        (["1", "1.0"], True),
        (["1.1", "1.10"], False),
        (["1", "-1"], False),
        (["C", "C++"], False),
    ],
)
def test_labels_that_look_alike_stay_apart_and_are_pointed_out(summarise, labels, alike):
    summary = summarise([("text", "label"), *((f"text number {n}", labels[n % 2]) for n in range(10))])
    assert summary.classes == dict.fromkeys(labels, 5)
    assert [finding.kind for finding in summary.findings] == ["similar_classes"] * alike


def test_the_coarse_level_makes_the_coarse_classes_the_classes(summarise):
    rows = numbered(**{"LOC:city": 4, "LOC:state": 3, "NUM:date": 5})
    summary = summarise(rows, tree_separator=":", level="coarse")
    assert (summary.classes, summary.tree) == ({"LOC": 7, "NUM": 5}, {})
    with pytest.raises(DataError, match="no tree"):
        summarise(rows, level="coarse")


@pytest.mark.parametrize(
    "names",
    [
        "billing\ndelivery\nlogin\n",
        "2\tlogin\n0\tbilling\n1\tdelivery\n",
        "0 billing\n1 delivery\n2 login\n",
        'id,name\n0,"billing"\n1,delivery\n2,login\n',
        "billing: 0\ndelivery: 1\nlogin: 2\n",
        '[\n"billing",\n"delivery",\n"login"\n]',
        '{"0": "billing", "1": "delivery", "2": "login"}',
        '{"login": 2, "billing": 0, "delivery": 1}',
    ],
)
def test_a_file_of_names_may_say_each_id(summarise, write, names):
    summary = summarise(numbered(**{"0": 1, "1": 2, "2": 3}), names=str(write(names, "names.txt")))
    assert summary.classes == {"billing": 1, "delivery": 2, "login": 3}


def test_names_that_open_with_a_number_stay_whole(summarise, write):
    names = str(write("1 star\n2 stars\n3 stars\n", "names.txt"))
    assert summarise(numbered(**{"0": 1, "2": 2}), names=names).classes == {"1 star": 1, "3 stars": 2}


def test_ids_start_at_one_only_where_they_cannot_start_at_zero(summarise):
    rows = numbered(**{"1": 2, "2": 3})
    for names, classes, note in (("ab", {"a": 2, "b": 3}, "1 is 'a'"), ("abc", {"b": 2, "c": 3}, "1 is 'b'")):
        summary = summarise(rows, names=list(names))
        assert summary.classes == classes
        assert note in " ".join(summary.notes)


def test_many_combinations_of_few_labels_are_no_free_text(summarise):
    lines = (f"__label__{n % 16} __label__{n // 16} text {n}\n" for n in range(256))
    summary = summarise("".join(lines), several_labels="first")
    assert summary.classes == {str(n): 16 for n in range(16)}


def test_an_id_that_has_no_name_may_be_dropped_or_renamed(summarise):
    rows = numbered(**{"-1": 1, "0": 2, "1": 3})
    assert summarise(rows, names=["no", "yes"], drop="-1").classes == {"no": 2, "yes": 3}
    assert summarise(rows, names=["no", "yes"], rename={"-1": "odd"}).classes == {"no": 2, "odd": 1, "yes": 3}
    with pytest.raises(DataError, match=r"not the labels '-1'; `drop`"):
        summarise(rows, names=["no", "yes"])


def test_a_label_in_full_width_letters_joins_its_class(summarise):
    summary = summarise(numbered(good=3, bad=2, Ｇｏｏｄ=1))
    assert summary.classes == {"bad": 2, "good": 4}
    assert any("another case or width" in note for note in summary.notes)
