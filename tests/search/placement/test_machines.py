import os
import subprocess
import sys

import pynvml
import pytest
import torch

from search.placement import machines, nvml, torch_build
from search.vocabulary import Card
from tests.search.gpu_box import A100, DISPLAY, EXCLUSIVE, H100, T4, V100

BLACKWELL = {"model": "RTX 5090", "memory": 32e9, "capability": (12, 0)}
OLD_DRIVER = ("550.54", 12040)
SLICE = {"model": "NVIDIA A100 MIG 1g.5gb", "memory": 5e9, "uuid": "MIG-a"}


def usable():
    return [card.number for card in machines.this_machine().usable]


def faults():
    return [card.fault for card in machines.this_machine().cards]


def test_each_gpu_has_its_own_memory_precision_and_mode(box):
    mine = {"processes": [(1, 70e9), (os.getpid(), 4e9)]}
    box(H100 | {"used": 74e9} | mine, T4 | EXCLUSIVE, DISPLAY, cuda=(12, 6))
    found = [(c.name, c.free, c.half, c.is_exclusive, c.own) for c in machines.this_machine().usable]
    assert found == [
        ("GPU 0 (NVIDIA H100)", 6e9, "bf16", False, 4e9),
        ("GPU 1 (Tesla T4)", 16e9, "fp16", True, None),
        ("GPU 2 (Quadro P620)", 2e9, None, False, None),
    ]


def test_a_second_look_shows_what_has_changed(box):
    gpus = box(H100)
    [card] = machines.this_machine().cards
    gpus.change(0, used=30e9)
    assert nvml.seen_now(card).free == 50e9
    gpus.change(0, lost=pynvml.NVML_ERROR_GPU_IS_LOST)
    assert "GPU is lost" in nvml.seen_now(card).fault


@pytest.mark.parametrize(
    ("visible", "numbers"),
    [(None, "012"), ("2,0", "20"), ("GPU-1aa, GPU-2", "12"), ("", ""), ("-1", ""), ("1,7,0", "1")],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(box, monkeypatch, visible, numbers):
    box(A100, A100, A100)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert usable() == list(numbers)
    assert sum("CUDA_VISIBLE_DEVICES" in (fault or "") for fault in faults()) == 3 - len(numbers)


def test_on_a_mixed_box_the_numbers_are_cudas_own(box, monkeypatch):
    box(T4, A100, A100, order=[1, 2, 0])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert usable() == ["1", "2"]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert usable() == ["0", "1"]


def test_each_mig_slice_is_a_gpu(box, monkeypatch):
    box(A100 | {"slices": [SLICE, None, SLICE | {"memory": 20e9, "uuid": "MIG-b"}]}, A100 | {"slices": []})
    found = machines.this_machine()
    assert [(card.number, card.memory, card.half) for card in found.usable] == [
        ("0:0", 5e9, "bf16"),
        ("0:1", 20e9, "bf16"),
    ]
    assert "nvidia-smi -i 1 -mig 0" in found.cards[2].fault
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b")
    assert usable() == ["0:1"]


def test_a_gpu_that_does_not_tell_its_memory_or_its_processes_is_still_used(box):
    silent = {"nvmlDeviceGetMemoryInfo": 3, "nvmlDeviceGetComputeRunningProcesses_v3": 999}
    silent |= {"nvmlDeviceGetComputeMode": 999, "nvmlDeviceGetMigMode": 4}
    box(H100 | {"refuses": silent})
    assert [card.free for card in machines.this_machine().usable] == [Card().memory]


def test_a_lost_or_forbidden_gpu_leaves_the_others_usable(box):
    box(A100 | {"lost": pynvml.NVML_ERROR_GPU_IS_LOST}, A100, A100 | {"mode": 2})
    lost, sound, forbidden = faults()
    assert "GPU is lost" in lost and sound is None and "nvidia-smi -i 2 -c DEFAULT" in forbidden


@pytest.mark.parametrize(
    ("cards", "facts", "said"),
    [
        ([H100], {"cuda": None}, ["torch 2.13.0 for CPUs", "--torch-backend cu130", "torch==2.13.0"]),
        ([V100], {"cuda": None}, ["--torch-backend cu126"]),
        ([H100], {"driver": OLD_DRIVER}, ["needs driver 580, and this is 550.54", "--torch-backend cu126"]),
        ([V100, H100], {}, ["no kernels for compute capability 7.0", "--torch-backend cu126"]),
        ([BLACKWELL], {"cuda": (12, 6)}, ["no kernels for compute capability 12.0", "--torch-backend cu130"]),
        ([BLACKWELL], {"driver": OLD_DRIVER}, ["Update the NVIDIA driver to 580"]),
        ([H100], {"driver": ("470.1", 11040)}, ["Update the NVIDIA driver to 525"]),
        ([DISPLAY, BLACKWELL], {}, ["No build of torch suits both"]),
        ([DISPLAY | {"capability": (3, 7)}], {}, ["too old"]),
    ],
)
def test_a_mismatch_of_card_driver_and_torch_has_its_cause_and_its_cure(box, cards, facts, said):
    box(*cards, **facts)
    assert all(words in faults()[0] for words in said), faults()[0]


@pytest.mark.parametrize(
    ("card", "facts"),
    [
        (V100, {"kernels": ["sm_70", "sm_90a"]}),
        (BLACKWELL, {"cuda": (12, 6), "kernels": ["sm_80", "compute_90"]}),
        (H100, {"driver": OLD_DRIVER, "compatible": True}),
    ],
)
def test_torchs_own_word_outweighs_the_published_table(box, card, facts):
    box(card, **facts)
    assert faults() == [None]


def test_torch_is_not_imported_for_gpus_that_are_in_no_doubt(box, monkeypatch):
    box(H100, T4)
    monkeypatch.setattr(torch_build, "ask_torch", lambda _: pytest.fail("it was asked"))
    assert usable() == ["0", "1"]


def test_the_real_torch_is_read_without_importing_it_and_answers_for_itself():
    build, answer = torch_build.installed(), torch_build.ask_torch("")
    assert torch.__version__.startswith(build.version) and bool(build.cuda) == bool(torch.version.cuda)
    assert len(answer.uuids) == torch.cuda.device_count() and bool(answer.error) != torch.cuda.is_available()
    script = "import sys, search.placement.torch_build as b; b.installed(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("error", "has_card", "said"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False, None),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, True, "--gpus all"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True, "Driver Not Loaded"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, False, "Restart the machine"),
    ],
)
def test_a_broken_driver_is_said_where_there_is_a_gpu(box, tmp_path, monkeypatch, error, has_card, said):
    box(init=error)
    monkeypatch.setattr(machines.platform, "system", lambda: "Linux")
    for name, vendor, kind in [
        ("a", "0x10de", "0x030200" if has_card else "0x068000"),
        ("b", "0x8086", "0x03"),
    ]:
        (tmp_path / "pci" / name).mkdir(parents=True)
        (tmp_path / "pci" / name / "vendor").write_text(f"{vendor}\n")
        (tmp_path / "pci" / name / "class").write_text(f"{kind}\n")
    assert usable() == [] and [said in fault for fault in faults()] == [True] * bool(said)


def test_gpus_of_other_makes_are_said(box, monkeypatch):
    box(init=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, cuda=None, rocm=True)
    assert "only NVIDIA's" in faults()[0]
    box(init=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, cuda=None)
    monkeypatch.setattr(machines.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(machines.platform, "machine", lambda: "arm64")
    assert "only on GPUs with CUDA" in faults()[0]


def test_a_slurm_job_uses_only_the_gpus_that_it_was_given(box, monkeypatch):
    box(A100, A100, A100)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert usable() == [] and "--gres=gpu:1" in faults()[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert usable() == ["2"]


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
