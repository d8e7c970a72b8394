"""How `make gpu-check` times episweep against its rivals, and what it makes of the times."""

import os
import time
from functools import partial

import pytest
import torch

from benchmarks.baselines import cloze
from benchmarks.gpu_check import rivals
from benchmarks.gpu_check.parts import IncompleteError, Setup
from benchmarks.gpu_check.workers import WorkerError, Workers


def gives_its_pid():
    return os.getpid


def raises():
    raise ValueError("broken")


def dies():
    return partial(os._exit, 9)


def test_workers_last_between_timings_and_are_replaced_after_a_failure():
    deadline = time.time() + 600
    with Workers() as workers:
        _, first = workers.timed([gives_its_pid] * 2, deadline)
        assert workers.timed([gives_its_pid], deadline)[1] == first[:1] != first[1:]
        with pytest.raises(WorkerError, match="ValueError: broken"):
            workers.timed([gives_its_pid, raises], deadline)
        with pytest.raises(WorkerError, match="died"):
            workers.timed([dies], deadline)
        with pytest.raises(WorkerError, match="out of time"):
            workers.timed([partial(time.sleep, 600)], time.time())
        assert workers.timed([gives_its_pid], deadline)[1][0] not in first


SECONDS = {"episweep": 0.6, cloze.Loop: 1.8, cloze.GraphedLoop: 1.5, cloze.WithTrainer: 2.1}


@pytest.fixture
def found():
    """What was measured and whether it met its target, by the figure's name."""
    return {}


@pytest.fixture
def hold(monkeypatch, tmp_path, found):
    """Holds a contest in which each side takes so many seconds a trial, or fails with None."""

    def contest(seconds, card="NVIDIA H100"):
        def timed(self, work, deadline):
            _, _, given, _ = work[0].args
            side, trials = (given.script, 1) if isinstance(given, rivals.Rival) else ("episweep", given)
            if seconds[side] is None:
                raise WorkerError("broken")
            return seconds[side] * trials * len(work), [([0.7] * trials, "grouped")] * len(work)

        monkeypatch.setattr(Workers, "timed", timed)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: card)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (80e9, 80e9))
        for figure in rivals.hold(rivals.ALL, Setup(str(tmp_path), None, stand_in=False)):
            found[figure.what.removeprefix("`train: all`: ")] = figure.measured, figure.met

    return contest


@pytest.mark.parametrize(
    ("ours", "card", "lead", "on_time"),
    [
        (0.6, "H100", ("2.50× as fast", True), True),
        (0.8, "H100", ("1.88× as fast", False), False),
        (0.8, "L4", ("1.88× as fast", False), None),
    ],
)
def test_the_targets_are_the_best_rivals_time_and_on_an_h100_the_clock(
    hold, found, ours, card, lead, on_time
):
    hold(SECONDS | {"episweep": ours}, card)
    assert found["against the best rival"] == lead
    assert found["episweep's best"] == (f"{ours:.3f} s a trial", on_time)


def test_a_rival_that_fails_costs_no_other_figure_and_hands_over_no_victory(hold, found):
    with pytest.raises(IncompleteError, match="CUDA graph in 1 process: broken"):
        hold(SECONDS | {cloze.GraphedLoop: None})
    assert found["that loop in a CUDA graph in 1 process"] == ("failed", None)
    assert found["the Trainer in 8 processes"] == ("2.100 s a trial", None)
    assert found["against the best rival"] == ("3.00× as fast", None)


def test_a_rival_whose_library_is_absent_is_skipped_with_the_reason(hold, found, monkeypatch):
    monkeypatch.setattr(rivals, "find_spec", lambda library: None)
    with pytest.raises(IncompleteError, match="needs the library accelerate"):
        hold(SECONDS)
    assert found["the Trainer in 8 processes"] == ("skipped", None)


def test_a_failure_of_episweeps_fails_the_part_after_the_rivals_have_run(hold, found):
    with pytest.raises(RuntimeError, match="episweep in 4 processes: broken"):
        hold(SECONDS | {"episweep": None})
    assert found["a careful loop in 8 processes"] == ("1.800 s a trial", None)


@pytest.mark.parametrize(("room", "layout"), [(80e9, (2, 18)), (24e9, (2, 4)), (8e9, (1, 2)), (1e9, (1, 1))])
def test_a_smaller_card_gets_smaller_groups_and_then_fewer_processes(room, layout):
    assert rivals.fitting_layout(2, 2e9, room) == layout
