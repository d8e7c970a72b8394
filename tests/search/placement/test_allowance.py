"""A container's or a SLURM job's share of a machine of 64 cores and 512 GB."""

import os
from types import SimpleNamespace

import pytest

from search.placement import machines

HOST = 512e9


@pytest.fixture(autouse=True)
def groups(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(machines, "_GROUPS", tmp_path)
    monkeypatch.setattr(machines, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machines.psutil, "virtual_memory", lambda: SimpleNamespace(total=HOST))


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, HOST),
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, HOST),
        ({"membership": "0::/", "cpu.max": "450000 100000", "memory.max": "8000000000"}, 4, 8e9),
        ({"membership": "0::/", "cpu.max": "50000 100000"}, 1, HOST),
        ({"membership": "0::/job/step", "job/memory.max": "9000", "job/step/memory.max": "max"}, 64, 9000),
        (
            {
                "membership": "4:memory:/slurm/job\n3:cpu,cpuacct:/docker/id",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/slurm/job/memory.limit_in_bytes": "7000",
                "cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
            },
            3,
            7000,
        ),
    ],
)
def test_the_tightest_control_group_holds(tmp_path, files, cores, memory):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    found = machines.this_machine()
    assert (found.cpus, found.memory) == (cores, memory)


@pytest.mark.parametrize(
    ("job", "cores", "mebibytes"),
    [
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "32000"}, 8, 32000),
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "4", "MEM_PER_CPU": "1000"}, 4, 8000),
        ({"CPUS_ON_NODE": "128", "MEM_PER_NODE": "0"}, 64, HOST / 2**20),
    ],
)
def test_slurms_word_holds_where_it_enforces_nothing(monkeypatch, job, cores, mebibytes):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    found = machines.this_machine()
    assert (found.cpus, found.memory) == (cores, mebibytes * 2**20)
