import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.limits import GRACE, JobLimits, Meter, Scaling
from cluster.onhead import supervisor


def test_cost_is_node_hours_at_the_stated_prices():
    meter = Meter(JobLimits(worker_price=2, head_price=0.5), Scaling())
    for seconds, workers in [(1800, 0), (1800, 3), (5400, 3), (5400, 1), (7200, 1)]:
        assert meter.read(seconds, workers) is None
    assert meter.spent == pytest.approx(2 * 0.5 + (3 * 1 + 1 * 0.5) * 2)


def test_a_head_with_no_price_counts_as_a_worker():
    assert JobLimits(worker_price=2).hourly(3) == 8


@given(st.lists(st.integers(0, 8), min_size=1, max_size=30), st.floats(5, 30))
def test_the_bill_stays_within_the_cap_even_if_every_worker_then_idles_out(counts, cap):
    meter = Meter(
        JobLimits(max_cost=cap, worker_price=3, head_price=1), Scaling(most_workers=8, idle_seconds=300)
    )
    bill, seconds = 0.0, 0
    while not meter.read(seconds, workers := counts[seconds // 600 % len(counts)]):
        bill += (3 * workers + 1) * 5 / 3600
        seconds += 5
    full_rate = (3 * 8 + 1) / 3600
    assert cap - 600 * full_rate < bill <= cap - (GRACE + 300) * full_rate


def test_a_cap_needs_a_price():
    with pytest.raises(ValueError, match="--worker-price"):
        JobLimits(max_cost=10)


def run(code, limits, workers=0):
    return supervisor.run_within([sys.executable, "-c", code], Meter(limits, Scaling()), lambda: workers)


def test_a_command_within_its_limits_keeps_its_exit_code():
    assert run("raise SystemExit(2)", JobLimits(seconds=600)) == 2


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (JobLimits(seconds=0.5), "deadline"),
        (JobLimits(max_cost=961, worker_price=3600, head_price=0), "spending cap"),
    ],
)
def test_a_limit_stops_the_command(limits, reason, capsys):
    assert run("import time; time.sleep(300)", limits, workers=2) == 1
    assert reason in capsys.readouterr().err


def test_a_command_that_will_not_stop_is_killed(monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "GRACE", 0.1)
    deaf, late = tmp_path / "deaf", tmp_path / "late"
    command = ["bash", "-c", 'trap "" TERM; touch "$0"; for _ in {1..300}; do sleep 0.1; done; touch "$1"']
    meter = Meter(JobLimits(), Scaling())
    monkeypatch.setattr(meter, "read", lambda *_: "it is time" if deaf.exists() else None)
    assert supervisor.run_within([*command, deaf, late], meter, lambda: 0) == 1
    assert not late.exists()
