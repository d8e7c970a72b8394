"""The policy alone: no Ray, no torch and no trial runs."""

from dataclasses import replace

import pytest

from search.placement import groups as groups_module
from search.placement.allocation import Allocation, Needs, Request
from search.placement.groups import Bounds, Placement
from search.planning import demand
from search.planning.design import Design
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.vocabulary import Card, Place

CPU, GPU, OTHER_GPU = Place(), Place("a", Card(20e9)), Place("b", Card(20e9))
ON_CPUS, ON_GPUS = Allocation(2, 1, 1, 0), Allocation(4, 1, 1, 0.25, cpu_workers=4)


def queued(study, allocation, **request):
    design = Design.of(load_study(study), gpu=bool(allocation.gpus))
    placement, schedule = Placement(Request(**request), allocation, Needs.of(design)), Schedule(design, {})
    for pending in schedule.take_new():
        placement.add(pending)
    return placement


def start(placement, place, workers=1, **bounds):
    """The group that a worker takes, which then holds its memory."""
    bounds = Bounds(placement.fair_share(workers), **bounds)
    if group := placement.next_group(place, bounds, workers):
        placement.gpus.hold(place, group.memory)
    return group


def sizes(placement, place, workers=1, **bounds):
    found = []
    while group := start(placement, place, workers, **bounds):
        placement.gpus.release(place, group.memory)
        found.append(len(group.members))
    return found


def settings(group, name):
    return [member.trial.setup.values[name] for member in group.members]


@pytest.fixture
def gigabytes(monkeypatch):
    """Sets what a trial needs, by how it trains."""

    def estimate(**by_mode):
        real = demand.demand_of

        def demand_of(trial):
            found = real(trial)
            each = by_mode[trial.setup.values["train"]] * 1e9
            return replace(found, memory=replace(found.memory, shared=0, each=each))

        monkeypatch.setattr(demand, "demand_of", demand_of)

    return estimate


@pytest.mark.parametrize(
    ("fixed", "place", "fuse", "expected"),
    [
        ({}, GPU, None, [64, 6]),
        ({"train": "lora"}, GPU, None, [64, 6]),
        ({"train": "all"}, GPU, None, [64, 6]),
        ({"train": "top", "top_layers": 1}, GPU, 32, [32, 32, 6]),
        ({"train": "all"}, CPU, None, [1] * 70),
        ({"train": "all"}, CPU, 50, [50, 20]),
        ({}, GPU, 1, [1] * 70),
        ({}, CPU, None, [32, 32, 6]),
        ({"method": "tara"}, CPU, None, [1] * 70),
        ({"method": "tara"}, CPU, 50, [50, 20]),
    ],
)
def test_the_size_of_groups_follows_the_device_the_method_and_the_option(toy, fixed, place, fuse, expected):
    allocation = ON_GPUS if place.gpu else ON_CPUS
    assert sizes(queued(toy.study(fixed, seeds=70), allocation, fuse=fuse), place) == expected


@pytest.mark.parametrize(
    ("seeds", "place", "fuse", "expected"),
    [
        (2, CPU, None, [1, 1]),
        (34, CPU, None, [32, 1, 1]),
        (3, CPU, None, [3]),
        (2, CPU, 8, [2]),
        (2, GPU, None, [2]),
    ],
)
def test_a_cpu_fuses_a_pair_only_when_asked(toy, seeds, place, fuse, expected):
    allocation = ON_GPUS if place.gpu else ON_CPUS
    assert sizes(queued(toy.study(seeds=seeds), allocation, fuse=fuse), place) == expected


def test_prototypes_on_a_frozen_encoder_run_alone(toy):
    study = toy.study(fixed={}, compare={"method": ["prototype", "mlp"]}, seeds=3)
    assert sorted(sizes(queued(study, ON_GPUS, fuse=8), GPU)) == [1, 1, 1, 3]


def test_a_group_gathers_one_shape_across_cells_and_seeds(toy):
    placement = queued(toy.study(compare={"shots": [2, 3], "lr": [0.1, 0.2]}, seeds=3), ON_GPUS)
    for shots in (2, 3):
        group = start(placement, GPU)
        assert settings(group, "shots") == [shots] * 6 and settings(group, "lr") == [0.1, 0.2] * 3


@pytest.mark.parametrize(
    ("allocation", "place", "workers", "expected"),
    [(ON_CPUS, CPU, 4, [10] * 4), (ON_GPUS, GPU, 16, [10] * 4), (ON_GPUS, GPU, 4, [40])],
)
def test_groups_are_split_among_cores_and_gpus_but_not_among_the_workers_of_one_gpu(
    toy, allocation, place, workers, expected
):
    assert sizes(queued(toy.study(seeds=40), allocation), place, workers) == expected


def test_a_few_long_trials_are_spread_though_many_short_ones_wait(toy):
    variants = {"long": {"train": "lora", "epochs": 500}, "short": {}}
    placement = queued(toy.study(variants=variants, seeds=8), ON_GPUS)
    assert len(start(placement, GPU, workers=16).members) <= 3


def test_under_a_deadline_no_cell_gets_far_ahead(toy):
    placement = queued(toy.study(compare={"lr": [0.1, 0.2]}, seeds=6), ON_GPUS)
    assert sizes(placement, GPU, turns_ahead=1) == [4, 4, 4]


def test_a_group_fits_its_workers_share_of_the_gpu(toy, gigabytes):
    gigabytes(lora=0.75)
    assert sizes(queued(toy.study({"train": "lora"}, seeds=12), ON_GPUS), GPU) == [5, 5, 2]


@pytest.mark.parametrize(("select_epoch", "expected"), [("best", [5, 5, 2]), ("last", [12])])
def test_the_best_epochs_of_a_group_fit_the_machines_memory(toy, select_epoch, expected):
    def placed(select_epoch, allocation):
        return queued(toy.study({"train": "all", "select_epoch": select_epoch}, seeds=12), allocation)

    kept = placed("best", ON_GPUS).queue.first(is_head=False).demand.memory.host
    assert sizes(placed(select_epoch, replace(ON_GPUS, host_room=5.5 * kept)), GPU) == expected


def test_asked_to_fuse_a_cpu_takes_as_many_whole_encoders_as_its_memory_holds(toy, gigabytes):
    gigabytes(all=2)
    placement = queued(toy.study({"train": "all"}, seeds=9), replace(ON_CPUS, host_room=10e9), fuse=16)
    assert sizes(placement, CPU) == [4, 4, 1]


def test_groups_that_have_shrunk_stay_small_but_only_on_that_device(toy):
    placement = queued(toy.study(seeds=84), ON_GPUS)
    group = start(placement, GPU)
    placement.shrink(group, gpu=False, size=2)
    placement.shrink(group, gpu=True, size=8)
    placement.shrink(group, gpu=True, size=16)
    assert sizes(placement, GPU) == [8, 8, 4]


@pytest.mark.parametrize(("needed", "at_once", "share"), [(3, 4, 0.25), (5, 3, 1 / 3), (9, 1, 1), (99, 1, 1)])
def test_trials_share_a_gpu_as_far_as_its_memory_allows(toy, gigabytes, needed, at_once, share):
    gigabytes(all=needed)
    placement = queued(toy.study({"train": "all"}, seeds=9), ON_GPUS, fuse=1)
    groups = [start(placement, GPU) for _ in range(4)]
    assert sum(group is not None for group in groups) == at_once
    assert placement.gpus.fraction(GPU, groups[0].memory) == share
    assert start(placement, OTHER_GPU)


def test_a_share_that_the_user_chose_holds_whatever_the_estimate(toy, gigabytes):
    gigabytes(all=99)
    placement = queued(toy.study({"train": "all"}, seeds=9), ON_GPUS, gpus_per_trial=0.25)
    assert all(start(placement, GPU) for _ in range(4))


def test_heads_run_beside_a_large_trial_but_leave_room_for_the_next(toy, gigabytes):
    gigabytes(all=10, head=2)
    placement = queued(toy.study(compare={"train": ["all", "head"]}, seeds=9), ON_GPUS, fuse=1)
    large, *heads = (start(placement, GPU) for _ in range(3))
    assert [settings(group, "train") for group in (large, *heads)] == [["all"], ["head"], ["head"]]
    assert start(placement, GPU) is None
    placement.gpus.release(GPU, large.memory)
    assert settings(start(placement, GPU), "train") == ["all"]


def test_a_trial_that_ran_out_of_memory_gets_the_gpu_to_itself(toy, gigabytes):
    gigabytes(all=3)
    placement = queued(toy.study({"train": "all"}, seeds=9), ON_GPUS, fuse=1)
    failed, other = start(placement, GPU), start(placement, GPU)
    placement.gpus.release(GPU, failed.memory)
    assert placement.could_have_more(failed.first, failed, GPU, "CUDA out of memory")
    placement.add(failed.first)
    assert start(placement, GPU) is None
    placement.gpus.release(GPU, other.memory)
    again = start(placement, GPU)
    assert again.first is failed.first and start(placement, GPU) is None
    placement.gpus.release(GPU, again.memory)
    assert [bool(start(placement, GPU)) for _ in range(3)] == [True, True, False]


def test_a_cpu_beside_gpus_takes_only_heads(toy):
    placement = queued(toy.study(compare={"train": ["all", "head"]}, seeds=9), ON_GPUS)
    while group := start(placement, CPU, gpu_seconds_left=1e6):
        assert set(settings(group, "train")) == {"head"}
    assert (placement.queue.trials, placement.queue.heads) == (9, 0)


def test_a_cpu_takes_nothing_that_it_would_end_after_the_gpus(toy):
    def taken(seeds, slowness=1, **bounds):
        placement = queued(toy.study({"epochs": 2000}, seeds=seeds), ON_GPUS)
        group = start(placement, GPU, workers=16)
        placement.observe(group, gpu=False, seconds=slowness * group.seconds(gpu=False))
        return start(placement, CPU, workers=4, **bounds)

    assert taken(20) is None and taken(20, gpu_seconds_left=60)
    assert taken(500) and taken(500, slowness=1000) is None


def test_gathering_looks_at_each_trial_only_a_few_times(toy, monkeypatch):
    placement = queued(toy.study(compare={"hidden_size": list(range(8, 58))}, seeds=40), ON_GPUS, fuse=4)
    looks, real = [], groups_module._work
    monkeypatch.setattr(groups_module, "_work", lambda demand: looks.append(1) or real(demand))
    assert sizes(placement, GPU) == [4] * 500
    assert len(looks) <= 2 * 2000


def test_only_full_groups_count_as_a_reason_for_more_machines(toy):
    placement = queued(toy.study(seeds=130), ON_GPUS)
    assert placement.has_more_groups_than(2) and not placement.has_more_groups_than(3)


def test_what_one_gpu_cannot_hold_makes_no_other_gpus_groups_smaller(toy):
    placement = queued(toy.study(seeds=140), ON_GPUS)
    group = start(placement, GPU)
    placement.gpus.release(GPU, group.memory)
    placement.shrink_on(group, GPU, 5)
    assert [len(start(placement, place).members) for place in (GPU, OTHER_GPU)] == [5, 64]


def test_a_small_gpu_leaves_large_trials_to_a_large_one_and_takes_those_behind_them(toy, gigabytes):
    gigabytes(all=12, lora=1)
    placement = queued(toy.study(compare={"train": ["all", "lora"]}, seeds=1), ON_GPUS)
    small = Place("small", Card(6e9))
    placement.gpus.working = {GPU, small}
    assert settings(start(placement, small), "train") == ["lora"] and placement.lacks_room(small)
    placement.gpus.working = {small}
    assert not placement.lacks_room(small)
