import os

import pytest

from search.placement import machines

GIBIBYTE = 2**30
CARDS = ["GPU-aa, 81920, 9.0", "GPU-bb, 16384, 7.5", "GPU-cc, 24576, 8.6"]


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(lines, refuses="nothing"):
        tool = tmp_path / "nvidia-smi"
        answers = "".join(f"echo '{line}'\n" for line in lines)
        tool.write_text(f'#!/bin/sh\ncase "$1" in *{refuses}*) exit 2;; esac\n{answers}')
        tool.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(machines.metadata, "version", lambda name: "2.13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.mark.parametrize(
    ("visible", "count", "gibibytes", "half"),
    [
        (None, 3, 16, "fp16"),
        ("0,2", 2, 16, "fp16"),
        ("GPU-aa,GPU-c", 2, 24, "bf16"),
        ("MIG-ab", 1, None, "fp16"),
        ("", 0, None, "bf16"),
        ("-1", 0, None, "bf16"),
    ],
)
def test_visible_gpus_are_found_with_no_flag(nvidia_smi, monkeypatch, visible, count, gibibytes, half):
    nvidia_smi(CARDS)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = machines.this_machine()
    assert (found.gpus, found.gpu_memory, found.gpu_half) == (count, gibibytes and gibibytes * GIBIBYTE, half)


@pytest.mark.parametrize(
    ("capability", "half"), [("6.1", None), ("7.0", "fp16"), ("8.0", "bf16"), ("12.0", "bf16")]
)
def test_a_cards_half_precision_follows_its_compute_capability(nvidia_smi, capability, half):
    nvidia_smi([f"GPU-aa, [N/A], {capability}"])
    found = machines.this_machine()
    assert (found.gpus, found.gpu_memory, found.gpu_half) == (1, None, half)


def test_an_old_driver_still_shows_its_gpus(nvidia_smi):
    nvidia_smi(["GPU-aa, 16384"], refuses="compute_cap")
    found = machines.this_machine()
    assert (found.gpus, found.gpu_memory, found.gpu_half) == (1, 16 * GIBIBYTE, "fp16")


@pytest.mark.parametrize(
    ("line", "half"),
    [
        ("flags\t: avx2 avx512f", None),
        ("flags\t: avx2 avx512_bf16", "bf16"),
        ("flags\t: amx_bf16", "bf16"),
        ("Features\t: fp asimd bf16", "bf16"),
    ],
)
def test_a_cpus_half_precision_follows_its_flags(tmp_path, monkeypatch, line, half):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    monkeypatch.setattr(machines, "_CPU_INFO", tmp_path / "cpuinfo")
    assert machines.this_machine().cpu_half == half


def test_a_slurm_job_uses_only_the_gpus_that_it_was_given(nvidia_smi, monkeypatch):
    nvidia_smi(CARDS)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert machines.this_machine().gpus == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert machines.this_machine().gpus == 1
