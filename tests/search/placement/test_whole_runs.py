"""The groups of whole runs on simulated GPUs."""

from tests.search.placement.nodes import node
from tests.search.placement.simulation import simulate

H100 = node(16, 1, memory=128e9, gpu_memory=80e9)


def test_a_rounds_repeats_and_candidates_train_as_one_group_for_each_shape(toy):
    study = toy.study(
        {"train": "all"},
        compare={"method": ["prompt", "tara_tml"], "shots": [2, 5]},
        tune={"encoder_lr": [2e-5, 5e-5]},
        decide={"margin": 0.03, "most": 6},
        baseline={"method": "prompt"},
        seeds=1,
    )
    run = simulate(study, H100)
    # Four repeats and then two more, each with two candidates and a final trial.
    assert run.workers == 4 and run.sizes(method="prompt", shots=2) == [8, 4, 4, 2]
    assert len(run.groups) == 4 * 4


def test_groups_are_filled_across_cells(toy):
    study = toy.study({"train": "all"}, compare={"encoder_lr": [1e-5, 2e-5, 3e-5, 4e-5]}, seeds=5)
    assert sorted(simulate(study, H100).sizes()) == [20]


def test_every_gpu_gets_one_group_before_any_gets_two(toy):
    run = simulate(toy.study({"train": "all"}, seeds=16), node(16, 4, 128e9, 80e9))
    assert sorted((place.gpu, len(trials)) for place, trials in run.groups) == [(gpu, 4) for gpu in "0123"]
