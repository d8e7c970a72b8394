import pytest

from search.errors import StudyError
from search.placement.allocation import Allocation, Needs, Request, allocate
from search.planning.memory import Memory
from search.planning.trials import Hardware
from tests.search.placement.nodes import node

HEADS = {"has_heads": True}
ENCODERS = {"has_heads": False, "encoder_trials": [3e9]}
STACKED = ENCODERS | {"stacked": [Memory(1.3e9, 1.7e9, host=0.35e9)]}
BOTH = {"has_heads": True, "encoder_trials": [3e9]}


def layout_of(request, nodes, trials, **options):
    return allocate(request, nodes, Needs(request.hardware(nodes).gpu, weights=0.5e9, **trials), **options)


@pytest.mark.parametrize(
    ("request_", "nodes", "trials", "allocation"),
    [
        (Request(), [node(8, 0)], HEADS, Allocation(8, 1, 1, 0)),
        (Request(workers=2), [node(8, 0)], ENCODERS, Allocation(2, 4, 4, 0)),
        (Request(threads=4), [node(8, 0)], ENCODERS, Allocation(2, 4, 4, 0)),
        (Request(workers=4), [node(2, 0)], HEADS, Allocation(4, 1, 0.5, 0)),
        (Request(), [node(16, 0, memory=16e9)], ENCODERS, Allocation(4, 4, 4, 0)),
        (Request(workers=2), [node(8, 2)], HEADS, Allocation(2, 4, 4, 1)),
        (Request(gpus_per_trial=0.4), [node(8, 2)], HEADS, Allocation(4, 2, 2, 0.4)),
        (Request(gpus_per_trial=1), [node(8, 2, gpu_memory=80e9)], BOTH, Allocation(2, 4, 4, 1)),
        (Request(gpus_per_trial=0), [node(4, 2)], HEADS, Allocation(4, 1, 1, 0)),
        (Request(), [node(0, 0), node(4, 0), node(8, 1), node(16, 4)], ENCODERS, Allocation(5, 4, 4, 1)),
    ],
)
def test_cores_and_gpus_are_divided_among_workers(request_, nodes, trials, allocation):
    assert layout_of(request_, nodes, trials) == allocation


@pytest.mark.parametrize(("memory", "workers"), [(8e9, 1), (6e9, 1), (11e9, 2), (16e9, 3), (80e9, 4)])
def test_trials_that_train_the_encoder_share_a_gpu_as_far_as_its_memory_allows(memory, workers):
    allocation = layout_of(Request(), [node(16, 1, gpu_memory=memory)], ENCODERS)
    assert (allocation.workers, allocation.cpu_workers) == (workers, 0)


@pytest.mark.parametrize(
    ("memory", "fuse", "workers"),
    [(80e9, None, 4), (40e9, None, 2), (24e9, None, 1), (24e9, 4, 2), (80e9, 1, 4)],
)
def test_a_gpu_has_as_many_workers_as_leave_each_a_large_group_of_whole_encoders(memory, fuse, workers):
    assert layout_of(Request(fuse=fuse), [node(16, 1, gpu_memory=memory)], STACKED).workers == workers


def test_workers_for_heads_leave_memory_for_the_best_epochs_of_full_groups():
    allocation = layout_of(Request(), [node(16, 1, 36e9, 80e9)], STACKED | HEADS)
    assert (allocation.workers, allocation.cpu_workers) == (4, 4)
    assert 11 <= allocation.host_room / 0.35e9 < 13


def test_a_machine_with_little_memory_still_has_room_for_small_best_epochs():
    assert layout_of(Request(workers=4), [node(4, 1, 13e9, 24e9)], STACKED).host_room >= 0.2e9


@pytest.mark.parametrize(
    "found", [node(2, 4), node(4, 3), node(32, 1, gpu_memory=4e9), node(8, 1, memory=4e9)]
)
@pytest.mark.parametrize("trials", [HEADS, BOTH])
def test_a_head_never_holds_a_whole_gpu(found, trials):
    assert layout_of(Request(), [found], trials).gpus <= 0.5


@pytest.mark.parametrize(
    ("request_", "nodes", "allocation"),
    [
        (Request(), [node(16, 1)], Allocation(4, 1, 1, 0.25, cpu_workers=12)),
        (Request(threads=2), [node(16, 1)], Allocation(4, 2, 2, 0.25, cpu_workers=8)),
        (Request(), [node(16, 1, memory=12e9)], Allocation(4, 1, 1, 0.25, cpu_workers=4)),
        (Request(), [node(4, 1), node(2, 0)], Allocation(4, 1, 1, 0.25, cpu_workers=2)),
        (Request(), [node(4, 2)], Allocation(4, 1, 1, 0.5)),
        (Request(workers=4), [node(16, 1)], Allocation(4, 4, 4, 0.25)),
    ],
)
def test_idle_cores_get_workers_for_heads(request_, nodes, allocation):
    assert layout_of(request_, nodes, HEADS) == allocation


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"gpus_per_trial": 2}, "one GPU"),
        ({"gpus_per_trial": float("nan")}, "one GPU"),
        ({"workers": 5, "gpus_per_trial": 0.4}, "never run at once: 4 fit"),
        ({"threads": 0}, "at least 1"),
        ({"fuse": 0}, "--fuse"),
        ({"fuse": 2.5}, "--fuse"),
    ],
)
def test_a_request_that_can_never_be_met_is_refused(options, said):
    with pytest.raises(StudyError, match=said):
        layout_of(Request(**options), [node(8, 2)], HEADS)


def test_the_half_precision_is_that_of_most_gpu_memory_or_the_least_of_the_cpus():
    head, new, old = node(0, 0), node(8, 1, cpu_half="bf16"), node(8, 1, gpu_half="fp16", cpu_half="bf16")
    assert Request().hardware([head, new]) == Hardware(True, "bf16")
    assert Request().hardware([head, new, old]) == Hardware(True, "bf16")
    assert Request().hardware([head, new, old, old]) == Hardware(True, "fp16")
    assert Request(gpus_per_trial=0).hardware([head, new, old]) == Hardware(False, "bf16")
    assert Request(gpus_per_trial=0).hardware([new, node(2, 0)]) == Hardware(False, None)
    assert Request().hardware([head], gpus_will_come=True) == Hardware(True, "bf16")
