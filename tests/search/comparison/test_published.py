import re

import pytest

from search.comparison import table
from tests.synthetic import build


def published(path, axes, fixed, preset, paper=None, metric="weighted_f1"):
    study = {"data": {"preset": preset}} | ({"paper": paper} if paper else {})
    folder = build(path, axes, lambda trial: 0.5, fixed=fixed, study=study, metrics=[metric], seeds=1)
    return table(folder, published=True)


@pytest.mark.parametrize("name_it", [True, False])
@pytest.mark.parametrize(
    ("paper", "preset", "axes", "fixed", "expected"),
    [
        ("4", "emotion", {"method": ["prompt", "blend"], "shots": [5, 7]}, {}, [0.336, None, None, None]),
        ("6", "wos", {"without": [[], ["l2", "orth", "ratio"]]}, {"shots": 100}, [0.757, 0.699]),
        ("A2", "goemotions", {"init": ["xavier", "eye"]}, {"shots": 100}, [0.420, 0.387]),
        ("A3", "wos", {"prompt": ["soft", "ptr"]}, {"method": "prompt", "shots": 10}, [0.180, 0.230]),
        (
            "A1",
            "goemotions",
            {"encoder": ["FacebookAI/roberta-base", "distilroberta-base", "albert/albert-base-v2"]},
            {"method": "zero_shot"},
            [0.0994, None, 0.0459],
        ),
    ],
)
def test_figures_are_matched_on_data_arm_and_shots(tmp_path, name_it, paper, preset, axes, fixed, expected):
    found = published(tmp_path, axes, {"method": "tara_tml"} | fixed, preset, name_it and paper)
    assert found.to_arrow()["published"].to_pylist() == expected
    assert f"table {paper} of Li et al. 2023" in found.render("md")


def test_a_published_change_stands_beside_the_change(tmp_path):
    found = published(
        tmp_path, {"index_size": [50]}, {"method": "epinet", "shots": "all"}, "csfd", "1", "joint_nll"
    )
    assert found.to_arrow()["published_diff_percent"][0].as_py() == -17.63
    assert "-17.6%" in found.render()


def test_other_authors_best_figure_is_quoted_with_credit(tmp_path):
    text = published(tmp_path, {}, {"method": "blend", "shots": 8}, "emotion", metric="accuracy").render("md")
    assert re.search(r"emotion \| 8 \| 0.601 \| .* \| Tunstall et al. 2022", text)


def test_other_data_has_no_published_figure(tmp_path):
    assert "No published figure" in published(tmp_path, {}, {"method": "prompt", "shots": 5}, None).render()
