"""Several labels in a cell: joined by a mark, written as a list, or as marks that may be missing."""

import json

import numpy as np
import pytest

from data_prep import DataError, DataSpec, load
from tests.data_prep.tables import HEADER, as_json_lines, numbered, read, read_sets

NAMES = ["billing", "late parcel", "login"]
SETS = [[0], [1], [2], [0, 1], [1, 2], [0, 1, 2], []]
EXPECTED = {f"text {n}": {NAMES[at] for at in own} for n, own in enumerate(SETS)}


def table(cell, sets=SETS):
    return [HEADER, *((f"text {n}", cell(own)) for n, own in enumerate(sets))]


def joined(mark, names=NAMES, sets=SETS):
    return table(lambda own: mark.join(names[at] for at in own), sets)


@pytest.mark.parametrize("mark", [",", "; ", "|", "#", "，", "；", "｜"])
def test_a_usual_mark_is_read_in_either_width(write, mark):
    path = write(joined(mark))
    assert read_sets(path) == EXPECTED
    assert [label for _, label in read(path)] == NAMES


@pytest.mark.parametrize("mode", ["drop", "first", "multi"])
@pytest.mark.parametrize(
    "mark", ["、", "،", "+", " + ", "/", " & ", "::", "_", "·", " and ", " y ", "##", "###", "\n", "\t"]
)
def test_any_other_mark_is_refused_with_the_option_that_reads_it(write, mark, mode):
    path = write(joined(mark))
    with pytest.raises(DataError, match="several joined") as refusal:
        read(path, several_labels=mode)
    advised = str(refusal.value).split("`label_separator: ")[1].split("`")[0].strip('"')
    assert read_sets(path, label_separator=advised) == EXPECTED
    assert len(read(path, several_labels="keep")) == 6


@pytest.mark.parametrize("mark", [" ", "+", ","])
def test_labels_that_never_stand_alone_make_no_classes_of_their_combinations(write, mark):
    path = write(joined(mark, "abc", [[0, 1], [1, 2], [0, 1, 2], [0, 2]]))
    with pytest.raises(DataError, match="`label_separator"):
        read(path)
    typed = {"label_separator": mark} if mark == "+" else {}
    assert list(read_sets(path, **typed).values()) == list(map(set, ["ab", "bc", "abc", "ac"]))


@pytest.mark.parametrize("names", [["joy", "fun", "love"], ["10", "11", "12"], ["#a", "#b", "#c"]])
def test_short_labels_and_hashtags_between_spaces_are_cut_at_the_spaces(write, names):
    assert read_sets(write(joined(" ", names)))["text 5"] == set(names)


def test_tags_in_brackets_of_their_own_are_refused_until_their_separator_is_stated(write):
    def tags(own):
        return "".join(f"<{NAMES[at]}>" for at in own)

    with pytest.raises(DataError, match=r"lists or pieces of one.*`label_separator`"):
        read_sets(write(table(tags, SETS[:4])))
    path = write(table(tags))
    assert read_sets(path, label_separator="<") == read_sets(path, label_separator="><") == EXPECTED


def test_a_label_that_only_ever_joins_others_is_noticed(write):
    with pytest.raises(DataError, match='`label_separator: "\\+"`'):
        read(write(numbered(**{"size": 2, "account": 2, "size+urgent": 2})))


@pytest.mark.parametrize(
    "classes",
    [
        ["spam", "not spam"],
        ["very negative", "negative", "neutral", "positive", "very positive"],
        ["toxic", "non-toxic", "Sci/Tech", "R&D"],
        ["1", "1.5", "2", "2.5", "5"],
        ["0.1", "1.0", "1.2", "2.1", "0.2", "2.0"],
        ["(0, 10]", "(10, 20]", "[20, 30)"],
        [":)", ":(", "[removed]", "(none)", "(1)"],
        ["C", "C++", "C#", "F#"],
        ["billing", "billing/refund", "billing/invoice", "login"],
        ["food+price", "food+taste", "drink+price", "drink+taste"],
        ["Yes", "No", "Yes, subject to some conditions"],
        ["0-1", "1-2", "2-3", "3-4", "4-5"],
        ["Cause-Effect(e1,e2)", "Cause-Effect(e2,e1)", "Other"],
    ],
    ids=lambda classes: classes[-1],
)
def test_names_that_merely_hold_a_mark_are_classes(summarise, classes):
    assert summarise(numbered(**dict.fromkeys(classes, 2))).classes == dict.fromkeys(classes, 2)


def test_a_joined_label_that_the_user_has_named_is_not_refused(summarise):
    rows = numbered(**{"good": 2, "bad": 2, "good/bad": 2})
    assert summarise(rows, rename={"good/bad": "mixed"}).classes == {"bad": 2, "good": 2, "mixed": 2}


def test_a_stated_separator_is_the_only_one_and_what_it_leaves_joined_is_said(write, summarise):
    names = ["arts, culture", "C#", "sport"]
    assert read_sets(write(joined("+", names)), label_separator="+")["text 5"] == set(names)
    notes = summarise(joined("、"), several_labels="multi", label_separator=",").notes
    assert any('`label_separator: "、"`' in note for note in notes)


def test_multi_says_when_no_row_has_several_labels(summarise):
    notes = summarise(numbered(**{"a~b": 2, "c~d": 2}), several_labels="multi").notes
    assert "No row has several labels. If a mark joins them, set `label_separator`." in notes


WRITERS = {
    "list": repr,
    "tuple": lambda own: repr(tuple(own)),
    "JSON": json.dumps,
    "indented JSON": lambda own: json.dumps(own, indent=2),
    "NumPy's array": lambda own: str(np.array(own)),
    "list of NumPy's scalars": lambda own: repr(list(np.array(own))),
}


@pytest.mark.parametrize("writer", [*WRITERS, "set"])
def test_a_written_list_gives_its_labels_whatever_they_hold(write, writer):
    names, spell = (
        ['it\'s "fine", [really]', "物流😀", "a\\b"],
        WRITERS.get(writer, lambda own: repr(set(own))),
    )
    found = read_sets(write(table(lambda own: spell([names[at] for at in own]))))
    assert list(found.values()) == [{names[at] for at in own} for own in SETS]


@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_written_vector_of_marks_gives_class_ids(write, writer, kind):
    path = write(table(lambda own: WRITERS[writer]([kind(at in own) for at in range(3)])))
    assert read_sets(path, names=NAMES) == EXPECTED


@pytest.mark.parametrize("writer", WRITERS)
def test_a_written_list_of_ids_gives_those(write, writer):
    assert read_sets(write(table(WRITERS[writer])), names=NAMES) == EXPECTED


def test_numbers_in_a_written_list_stay_as_typed(write):
    assert read_sets(write([HEADER, ("one", "(1.10, 1.1, -2)"), ("two", "[007]")])) == {
        "one": {"1.10", "1.1", "-2"},
        "two": {"007"},
    }


def test_bare_marks_between_commas_are_a_vector(write):
    path = write(table(lambda own: ",".join(str(int(at in own)) for at in range(3))))
    assert read_sets(path, names=NAMES) == EXPECTED


@pytest.mark.parametrize("mode", ["drop", "multi"])
@pytest.mark.parametrize("form", ["[{}]", "{{{}}}", "c({})"])
def test_a_list_in_another_language_is_refused_until_its_separator_is_stated(write, form, mode):
    path = write(table(lambda own: form.format(", ".join(NAMES[at] for at in own))))
    with pytest.raises(DataError, match=r"lists or pieces of one.*`label_separator`"):
        read(path, several_labels=mode)
    assert read_sets(path, label_separator=",") == EXPECTED


@pytest.mark.parametrize(
    "cell",
    ["[" * 5000, "['" + "\\'" * 50_000, '["\\ud83d"]', "[__import__('os').getcwd()]", "{**a}"],
    ids=len,
)
def test_a_cell_that_is_no_literal_stays_text(write, cell):
    assert read(write([*numbered(a=2), ("odd", cell)]))[-1] == ("odd", cell)


def marks(own):
    return {name: int(at in own) for at, name in enumerate(NAMES)}


JUDGED = [*map(marks, SETS), {"billing": 1, "login": 0}]
WITH_GAPS = {
    "keys": as_json_lines({"text": f"text {n}", **own} for n, own in enumerate(JUDGED)),
    "a mapping": as_json_lines({"text": f"text {n}", "cats": own} for n, own in enumerate(JUDGED)),
    "columns": [("text", *NAMES), *((f"text {n}", *map(own.get, NAMES)) for n, own in enumerate(JUDGED))],
    "NA, as R writes it": [
        ("text", *NAMES),
        *((f"text {n}", *(own.get(name, "NA") for name in NAMES)) for n, own in enumerate(JUDGED)),
    ],
    "a mapping in a cell": table(repr, JUDGED),
    "a vector with nulls": table(lambda own: json.dumps(list(map(own.get, NAMES))), JUDGED),
}


@pytest.mark.parametrize("form", WITH_GAPS)
def test_a_missing_mark_beside_zeros_is_a_question(write, form):
    path, options = write(WITH_GAPS[form]), {"names": NAMES} if "vector" in form else {}
    with pytest.raises(DataError, match=r"lack a mark for '(late parcel|1)',.*zero`.*`missing_marks: drop`"):
        read_sets(path, **options)
    assert read_sets(path, missing_marks="drop", **options) == EXPECTED
    assert read_sets(path, missing_marks="zero", **options) == EXPECTED | {"text 7": {"billing"}}


def test_where_only_the_labels_that_apply_are_marked_a_blank_means_no(write):
    rows = ((text, *("x" * (name in own) for name in NAMES)) for text, own in EXPECTED.items())
    assert read_sets(write([("text", *NAMES), *rows])) == EXPECTED


@pytest.mark.parametrize("mark", ["", -1])
def test_a_row_with_no_mark_at_all_was_not_judged(write, mark):
    assert read_sets(write([*WITH_GAPS["columns"][:-1], ("unseen", *[mark] * 3)])) == EXPECTED


def test_a_further_test_set_is_cut_as_training_was_unless_it_says_otherwise(write):
    tests = {
        "same": write([HEADER, ("new", "login+billing"), ("newer", "late parcel")], "same.csv"),
        "own": {"file": write([HEADER, ("other", "login/billing")], "own.csv"), "label_separator": "/"},
    }
    options = {"file": write(joined("+", sets=SETS * 6)), "several_labels": "multi", "label_separator": "+"}
    [data] = load(DataSpec(**options, tests=tests))
    assert data.tests["same"].labels.tolist() == [[1, 0, 1], [0, 1, 0]]
    assert data.tests["own"].labels.tolist() == [[1, 0, 1]]
    with pytest.raises(DataError, match=r"tests\.own: .* set `label_separator`"):
        load(DataSpec(**options, tests={"own": tests["own"]["file"]}))


def test_a_class_of_training_is_never_cut_in_a_new_file(write):
    train = write(joined("|", ["arts, culture", "news", "sport"], SETS * 6))
    other = write([HEADER, ("new", "arts, culture"), ("newer", "news")], "other.csv")
    [data] = load(DataSpec(file=train, several_labels="multi", tests={"other": other}))
    assert data.tests["other"].labels.tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("mark", "is_stated"), [(" → ", False), (" » ", False), (" — ", False), ("\\", False), ("#", True)]
)
def test_a_topic_beside_its_subtopics_is_a_class(summarise, mark, is_stated):
    classes = dict.fromkeys(["fees", f"fees{mark}refund", f"fees{mark}late", "app", f"app{mark}login"], 2)
    assert summarise(numbered(**classes), **{"tree_separator": mark} if is_stated else {}).classes == classes


def test_a_class_between_two_others_is_read_with_a_note_unless_rows_have_several_labels(summarise):
    classes = dict.fromkeys(["left", "left-center", "center", "right-center", "right"], 2)
    found = summarise(numbered(**classes))
    assert found.classes == classes and any('`label_separator: "-"`' in note for note in found.notes)
    with pytest.raises(DataError, match='`label_separator: "-"`'):
        summarise(numbered(**classes), several_labels="multi")
