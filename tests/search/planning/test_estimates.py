"""The estimates for roberta-base on Emotion, against what was measured on an H100."""

import pytest

import search
from search.planning.demand import demand_of
from search.planning.design import Design
from search.study import load_study

pytestmark = pytest.mark.real


@pytest.fixture
def study(real_data, real_encoder):
    def study(**settings):
        fixed = {"method": "prompt", "train": "all", "shots": 100, "epochs": 3, "batch_size": 8}
        return {
            "data": {"preset": "emotion", "path": str(real_data / "emotion"), "clean": True},
            "fixed": {"encoder": real_encoder("FacebookAI/roberta-base")} | fixed | settings,
            "seeds": 64,
        }

    return study


def memory(study):
    design = Design.of(load_study(study), gpu=True)
    return demand_of(design.first_final(design.cells[0], design.cells[0].probes[0])).memory


@pytest.mark.parametrize(
    ("train", "fuse", "seconds"), [("all", None, 0.605), ("all", 1, 8.15 / 4), ("lora", None, 0.259)]
)
def test_the_plan_gives_the_measured_seconds_for_a_trial(study, train, fuse, seconds):
    planned = search.plan(study(train=train, score_epochs=False), fuse=fuse)
    assert 3600 * planned.gpu_hours / planned.trials == pytest.approx(seconds, rel=0.05)


def test_a_trial_of_the_whole_encoder_takes_the_measured_memory_and_a_margin(study):
    assert 1.5e9 <= memory(study()).each <= 1.8e9


def test_only_a_best_epoch_takes_the_machines_own_memory(study):
    assert memory(study()).host == 0
    assert memory(study(select_epoch="best")).host == pytest.approx(4 * 88e6, rel=0.05)


def test_long_texts_take_memory_for_their_activations(study, tmp_path):
    rows = (f"{f'word{row} ' * 400},{('joy', 'fear')[row % 2]}\n" for row in range(400))
    (tmp_path / "long.csv").write_text("text,label\n" + "".join(rows))
    long = study(max_length=512) | {"data": {"file": str(tmp_path / "long.csv")}}
    # In half precision a layer keeps 34 bytes for each unit of a token, and 5 for each head and pair.
    activations = 12 * 8 * 512 * (34 * 768 + 5 * 12 * 512)
    assert memory(long).each >= 16 * 85e6 + activations
