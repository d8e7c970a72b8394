"""No method takes the ids of classes for words."""

import pytest

import search
from search.errors import StudyError
from search.planning.design import Design
from search.study import load_study
from tests.data_prep.tables import as_csv, numbered


def design(toy, fixed, labels="012", data=None, **keys):
    (toy.folder / "ids.csv").write_text(as_csv(numbered(**dict.fromkeys(labels, 12))), "utf-8")
    return Design.of(load_study(toy.study(fixed, data={"file": "ids.csv"} | (data or {}), **keys)))


@pytest.mark.parametrize(
    ("labels", "are_ids"),
    [
        ("0 1 2 3", True),
        ("-1 2.5", True),
        ("A B C", True),
        ("LABEL_0 LABEL_1", True),
        ("class1 class2 other", True),
        ("joy 好 w2", False),
        ("C java python", False),
        ("1_star 2_stars 3_stars", False),
        ("mp3 ps4", False),
        ("😀 😡", False),
    ],
)
def test_which_labels_are_ids(tmp_path, labels, are_ids):
    (tmp_path / "rows.csv").write_text(as_csv(numbered(**dict.fromkeys(labels.split(), 5))), "utf-8")
    assert bool(search.data(tmp_path / "rows.csv").ids) == are_ids


@pytest.mark.parametrize(
    ("fixed", "keys"),
    [
        ({"method": "prompt"}, {}),
        ({"method": "zero_shot"}, {}),
        ({"method": "blend"}, {"data": {"words": {"0": "joy", "1": "fear"}}}),
        ({"method": "prototype", "name_weight": 1}, {}),
        ({"method": "prototype"}, {"tune": {"name_weight": [0, 2]}}),
        ({}, {"tune": {"method": ["mlp", "tara"]}}),
        ({"method": "prompt", "prompt": "ptr"}, {"labels": ["joy", "fear"], "data": {"tree": {"0": "joy"}}}),
    ],
)
def test_a_method_that_reads_label_words_refuses_ids(toy, fixed, keys):
    with pytest.raises(StudyError, match=r"are ids.*data\.names.*data\.words"):
        design(toy, fixed, **keys)


@pytest.mark.parametrize(
    ("data", "words"),
    [({"names": ["anger", "fear", "joy"]}, "anger"), ({"words": {n: n for n in "012"}}, "0")],
)
def test_names_or_words_mend_that_even_if_the_words_are_numbers(toy, data, words):
    found = design(toy, {}, data=data, compare={"method": ["prompt", "prototype"]})
    assert found.sources["data"][0].labels.words[0] == (words,)
    assert found.cells[1].settings["name_weight"] == 2


@pytest.mark.parametrize(
    "fixed",
    [{"method": "prototype"}, {"method": "contrastive"}, {"method": "epinet", "on_top_of": "prototype"}],
)
def test_a_method_that_can_do_without_names_leaves_ids_out(toy, fixed):
    assert design(toy, fixed).cells[0].settings["name_weight"] == 0
