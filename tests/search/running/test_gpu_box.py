"""`doctor`, `plan` and `run` on GPUs that are shared, mixed or broken. NVML is a stand-in."""

import json
from collections import defaultdict

import pytest

import search
from search.errors import StudyError
from tests.search import gpu_box
from tests.search.gpu_box import A100, DISPLAY, EXCLUSIVE, H100, T4, V100, once, study

FINE_TUNED = {"train": "all", "epochs": 1}


@pytest.fixture(autouse=True)
def a_large_machine_and_quick_looks(monkeypatch):
    monkeypatch.setattr("search.placement.machines.cores", lambda: 32)
    monkeypatch.setattr("search.placement.machines.memory", lambda: 256e9)
    monkeypatch.setattr("search.workers.in_process.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("search.running.health.GPU_PAUSE", 0.3)


def notes(text):
    return [line.removeprefix("note: ") for line in text.splitlines() if line.startswith("note: ")]


@pytest.mark.parametrize(
    ("cards", "facts", "said"),
    [
        (
            [H100, H100],
            {"cuda": None},
            "are not used, so trials run on the CPU: this is torch 2.13.0 for CPUs",
        ),
        ([V100], {}, "is not used, so trials run on the CPU: torch 2.13.0 for CUDA 13.0 has no kernels"),
        ([], {"init": 18}, "The GPU is not used, so trials run on the CPU: the NVIDIA driver was updated"),
        ([A100, DISPLAY, A100], {}, "GPU 1 (Quadro P620) is not used: torch"),
        ([A100, T4], {}, "GPU 1 (Tesla T4) is not used: the study's other GPUs compute in bf16"),
    ],
)
def test_doctor_plan_and_run_give_the_same_cause_for_an_unused_gpu(toy, box, capsys, cards, facts, said):
    box(*cards, **facts)
    [note], file = search.doctor().notes, toy.study(FINE_TUNED, seeds=1)
    assert said in note and note in search.plan(file).warnings
    assert toy.run(file, progress=True).exit_code == 0
    assert note in notes(capsys.readouterr().err)
    assert note not in search.plan(file, gpus_per_trial=0).warnings


def test_doctor_as_a_command(toy, box):
    box(H100 | {"used": 74e9}, V100 | EXCLUSIVE)
    text = toy.command("doctor").stdout
    assert "GPU 0 (NVIDIA H100): 6.0 of 80 GB free, compute capability 9.0\n" in text
    assert "A run will use GPU 0 (NVIDIA H100), and fine-tune in bf16." in text
    assert "--torch-backend cu126 --reinstall-package torch torch==2.13.0\n" in text
    found = json.loads(toy.command("doctor", "--format", "json").stdout)
    assert found["workers"]["fine_tuning"] == 1 and [bool(gpu["fault"]) for gpu in found["gpus"]] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("cards", "precision", "workers"),
    [
        ([H100], "bf16", 4),
        ([H100 | {"used": 74e9}], "bf16", 1),
        ([H100 | EXCLUSIVE, H100], "bf16", 5),
        ([A100, DISPLAY, A100], "bf16", 4),
        ([A100, V100, V100], "fp16", 4),
        ([DISPLAY], "fp32", 1),
    ],
)
def test_each_gpu_counts_as_itself(box, cards, precision, workers):
    box(*cards, cuda=(12, 6))
    checkup = search.doctor()
    assert (checkup.precision, checkup.workers["fine_tuning"]) == (precision, workers)


def test_a_gpu_that_was_asked_for_and_cannot_be_used_is_refused_with_the_cure(toy, box):
    box(V100)
    with pytest.raises(StudyError, match=r"none can be used: .* --torch-backend cu126"):
        toy.run(toy.study(), gpus_per_trial=1)


def test_without_ray_the_roomiest_gpu_is_used(toy, box):
    gpus = box(A100 | {"used": 30e9}, A100 | {"used": 5e9}, A100 | {"used": 20e9})
    file = study(toy.folder, seeds=1, values=2)
    assert (
        "GPU 0 (NVIDIA A100) has 10.0 of 40 GB free, so it gets 1 worker for now."
        in search.plan(file).warnings
    )
    assert "are not used: without Ray, a run has one worker" in " ".join(
        search.plan(file, workers=0).warnings
    )
    toy.run(file)
    assert {gpu for gpu, *_ in gpus.ran()} == {1} and {row["gpu_ids"] for row in toy.trials()} == {"1"}


@pytest.mark.parametrize(
    ("taken", "said"),
    [
        ({"used": 79.7e9}, "a worker needs 1.2 GB, and GPU 0 (NVIDIA H100) has 0.3 of 80 GB free"),
        ({"used": 74e9}, "a trial needs more than 6.0 GB, and GPU 0 (NVIDIA H100) has 6.0 of 80 GB free"),
    ],
)
def test_with_no_room_the_run_waits_and_says_for_what(toy, box, monkeypatch, taken, said):
    gpus, lines = box(H100 | taken), []
    monkeypatch.setattr("search.running.progress.Display.say", lambda _, line: lines.append(line))
    file = study(toy.folder, seeds=2, values=2, needs=10e9)
    stopped = toy.run(file, wait=0.6)
    assert said in stopped.stopped and "no GPU had room within 0.6 s" in stopped.stopped
    assert (stopped.trained, stopped.failed) == (0, 0)
    lines.clear()
    with once(
        lambda: any("waiting for room" in line for line in lines),
        lambda: gpus.change(0, used=0),
    ):
        result = toy.run(file)
    assert (result.trained, result.exit_code) == (4, 0)


def test_a_gpu_that_fills_up_in_mid_study_fails_no_trial(toy, box, monkeypatch):
    gpus, lines = box(H100), []
    monkeypatch.setattr("search.running.progress.Display.say", lambda _, line: lines.append(line))
    with (
        once(gpus.ran, lambda: gpus.change(0, used=79.5e9)),
        once(lambda: any("waiting for room" in line for line in lines), lambda: gpus.change(0, used=0)),
    ):
        result = toy.run(study(toy.folder, 0.05, seeds=4, values=5))
    assert (result.trained, result.exit_code) == (20, 0) and any("waiting for room" in line for line in lines)


@pytest.mark.parametrize("used", [0, 3e9])
def test_a_trial_that_no_gpu_could_hold_fails(toy, box, used):
    box(H100 | {"used": used})
    assert toy.run(study(toy.folder, seeds=1, values=1, needs=100e9)).failed == 1
    assert "out of memory" in toy.trials()[0]["error"]


@pytest.mark.parametrize(
    "fault",
    [
        {"error": "CUDA error: uncorrectable ECC error encountered"},
        {"cannot_open": "CUDA error: unknown error"},
    ],
)
def test_with_its_only_gpu_broken_the_run_stops_and_has_failed_no_trial(toy, box, fault):
    box(H100 | fault)
    result = toy.run(study(toy.folder))
    assert result.stopped == f"GPU 0 (NVIDIA H100): {'torch cannot use it: ' * ('cannot_open' in fault)}" + (
        f"RuntimeError: {next(iter(fault.values()))}"
    )
    assert (result.trained, result.failed) == (0, 0)


def test_an_exclusive_gpu_that_another_program_has_is_waited_for(toy, box):
    box(H100 | EXCLUSIVE | {"cannot_open": "CUDA error: CUDA-capable device(s) is/are busy or unavailable"})
    result = toy.run(study(toy.folder), wait=2)
    assert "no GPU had room within 2 s" in result.stopped and result.failed == 0
    assert "another program has GPU 0 (NVIDIA H100), which allows only one" in result.stopped


@pytest.mark.ray
def test_on_a_troubled_box_no_trial_is_lost_and_the_table_is_a_healthy_boxs(toy, box, monkeypatch, capsys):
    monkeypatch.setattr("search.running.health.GPU_PAUSE", 600)
    box(H100)
    toy.run(study(toy.folder, 0.0), toy.folder / "healthy")
    gpus = gpu_box.troubled(toy.folder)
    (toy.folder / "box.json.log").unlink()
    # Trials wait until every sound GPU has begun one, or the first workers would leave none for the last.
    wait = (
        "open(f'{os.environ[\"GPU_BOX\"]}.{card[\"uuid\"]}', 'w').close()\n"
        "    while len(glob.glob(os.environ['GPU_BOX'] + '.GPU-*')) < 6: time.sleep(0.1)\n    "
    )
    source = gpu_box.FUNCTION.replace("if card.get(", wait + "if card.get(", 1).replace(
        "import os", "import glob, os"
    )
    (toy.folder / "train.py").write_text(source)

    def has_passed_one():
        return gpu_box.FILLS in [gpu for gpu, *_ in gpus.ran()]

    with once(has_passed_one, lambda: gpus.change(gpu_box.FILLS, used=39.5e9)):
        result = toy.run(study(toy.folder, 0.3), workers=None, gpus_per_trial=0.5, progress=True)
    assert (result.trained, result.exit_code, len(gpus.ran())) == (88, 0, 88)
    assert search.table(toy.out).render() == search.table(toy.folder / "healthy").render()
    processes = defaultdict(set)
    for gpu, pid, *_ in gpus.ran():
        processes[gpu].add(pid)
    assert processes.keys() == {gpu_box.FILLS, *gpu_box.GOOD} and len(processes[gpu_box.ALONE]) == 1
    said = " ".join(notes(capsys.readouterr().err))
    assert "GPU 2 (NVIDIA A100) is set aside, and tried again later: trials fail there" in said
    assert "GPU 4 (NVIDIA A400) is not used" in said
