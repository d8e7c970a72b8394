"""Signs that the whole path is right, on real data and a real encoder."""

import shutil

import pytest

import search

pytestmark = pytest.mark.real

TEST_LINES = 1500
"""Of GoEmotions' test file: about 800 rows with one label, which is what keeps this quick."""


@pytest.fixture(scope="module")
def means(real_data, real_encoder, tmp_path_factory):
    """Each variant's mean scores on GoEmotions at 50 shots, with roberta-base frozen."""
    folder = tmp_path_factory.mktemp("goemotions")
    shutil.copytree(real_data / "goemotions", folder / "data", copy_function=shutil.copyfile)
    test = folder / "data" / "test.tsv"
    test.write_bytes(b"".join(test.read_bytes().splitlines(keepends=True)[:TEST_LINES]))
    study = {
        "data": {"preset": "goemotions", "path": str(folder / "data")},
        "fixed": {
            "encoder": real_encoder("FacebookAI/roberta-base"),
            "shots": 50,
            "validation": 27,
            "pooling": "mask",
            "score_epochs": False,
        },
        "compare": {"method": ["probe", "tara", "mlp", "epinet"]},
        "seeds": 1,
    }
    assert search.run(study, folder / "out", workers=0, progress=False).exit_code == 0
    rows = search.table(folder / "out", metrics=["weighted_f1", "accuracy", "joint_nll"]).to_arrow()
    return {(row["method"], row["metric"]): row["mean"] for row in rows.to_pylist()}


def test_frozen_heads_reach_their_known_scores(means):
    assert means["probe", "weighted_f1"] == pytest.approx(0.37, abs=0.04)
    assert means["tara", "weighted_f1"] >= 0.28


def test_the_epinet_lowers_joint_nll_by_a_quarter_at_the_same_accuracy(means):
    assert means["epinet", "joint_nll"] <= 0.75 * means["mlp", "joint_nll"]
    assert means["epinet", "accuracy"] >= means["mlp", "accuracy"] - 0.03
