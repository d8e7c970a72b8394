"""A box of GPUs that exist only in a file, behind NVML's real Python library.

Every process that calls `install` reads the same file, so a test can fill or break a GPU in mid-run.
"""

import ctypes
import json
import os
import threading
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pynvml

from search.placement import torch_build

FILE = "GPU_BOX"
H100 = {"model": "NVIDIA H100", "memory": 80e9, "capability": (9, 0)}
A100 = {"model": "NVIDIA A100", "memory": 40e9, "capability": (8, 0)}
T4 = {"model": "Tesla T4", "memory": 16e9, "capability": (7, 5)}
V100 = {"model": "Tesla V100", "memory": 32e9, "capability": (7, 0)}
DISPLAY = {"model": "Quadro P620", "memory": 2e9, "capability": (6, 1)}
EXCLUSIVE = {"mode": pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS}
KERNELS = {(13, 0): ["sm_75", "sm_80", "sm_90", "sm_120"], (12, 6): ["sm_60", "sm_70", "sm_80", "sm_90"]}

# It trains nothing. It fails as CUDA would on the GPU that it was given, and notes where it ran.
FUNCTION = """
import os, time, torch
from tests.search import gpu_box

def train(config, seed):
    card, start = gpu_box.own_card(), time.time()
    if card.get("error"):
        raise RuntimeError(card["error"])
    time.sleep(config.get("seconds", 0))
    card = gpu_box.own_card()
    if card["memory"] - card.get("used", 0) < config.get("needs", 2e9):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
    with open(os.environ["GPU_BOX"] + ".log", "a") as log:
        print(card["uuid"], os.getpid(), start, time.time(), file=log)
    return {"loss": (config["x"] - 2) ** 2 + seed % 7 / 10}
"""


class Box:
    def __init__(self, folder, cards, driver=("580.65", 13000), cuda=(13, 0), **facts):
        """`cuda` is what torch is built for. `init` may be NVML's error, and `order` CUDA's own numbering."""
        self.file = Path(folder) / "box.json"
        cards = [{"uuid": f"GPU-{at}aa"} | card for at, card in enumerate(cards)]
        self._state = {"cards": cards, "driver": driver, "cuda": cuda, **facts}
        self._write()
        (Path(folder) / "train.py").write_text(FUNCTION)
        (Path(folder) / "site").mkdir(exist_ok=True)
        (Path(folder) / "site/sitecustomize.py").write_text(_SITE)
        path = [str(Path(folder) / "site"), str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self.environment = {FILE: str(self.file), "PYTHONPATH": os.pathsep.join(filter(None, path))}

    def change(self, index, **facts):
        self._state["cards"][index] |= facts
        self._write()

    def ran(self):
        """For each trial that passed: its GPU's index, its process, and when it began and ended."""
        log = Path(f"{self.file}.log")
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [(int(uuid[4:-2]), int(pid), float(start), float(end)) for uuid, pid, start, end in lines]

    def _write(self):
        self.file.with_suffix(".new").write_text(json.dumps(self._state))
        self.file.with_suffix(".new").replace(self.file)


# It waits for the imports that a process makes anyway: Ray's own processes and the driver need no torch.
_SITE = """
import sys

class Hook:
    waiting = {"search.placement.machines": "install", "search.workers.worker": "install_in_worker"}

    def find_spec(self, name, path, target=None):
        if call := self.waiting.pop(name, None):
            from tests.search import gpu_box
            getattr(gpu_box, call)(setattr)

sys.meta_path.insert(0, Hook())
"""


def state():
    return json.loads(Path(os.environ[FILE]).read_text())


def own_card():
    """That of the worker in this process."""
    return next(card for card in state()["cards"] if card["uuid"] == _opened[-1])


_opened = []


def install(patch):
    """`patch` is as `setattr`."""
    patch(pynvml, "nvmlLib", _Library())
    patch(pynvml, "_nvmlGetFunctionPointer_cache", {})
    patch(torch_build, "installed", _build)
    patch(torch_build, "ask_torch", _answer)


def install_in_worker(patch):
    """Its trials compute on the CPU."""

    def device_of(card):
        _opened.append(card and card.uuid)
        if card and (error := own_card().get("cannot_open")):
            raise RuntimeError(error)
        return "cpu"

    patch(import_module("search.workers.gpu"), "device_of", device_of)


def _build():
    facts = state()
    return torch_build.Build("2.13.0", facts["cuda"] and tuple(facts["cuda"]), facts.get("rocm", False))


def _answer(visible):
    facts = state()
    if facts["driver"][1] // 1000 < facts["cuda"][0] and not facts.get("compatible"):
        return torch_build.TorchAnswer(error="The NVIDIA driver on your system is too old")
    order = facts.get("order", range(len(facts["cards"])))
    named = [order[int(name)] for name in (visible or "").split(",") if name.isdecimal()] or order
    kernels = facts.get("kernels") or KERNELS[tuple(facts["cuda"])]
    return torch_build.TorchAnswer([facts["cards"][at]["uuid"][4:] for at in named], kernels)


def _fill(pointer, value):
    (pointer._obj if hasattr(pointer, "_obj") else pointer).value = value


class _Library:
    """In place of libnvidia-ml. A handle's address is 100 times one more than its index, plus its slice."""

    def __getattr__(self, name):
        function = getattr(type(self), f"_{name.removeprefix('nvml').partition('_')[0]}")

        def call(*arguments):
            facts = state()
            if isinstance(arguments[0], pynvml.c_nvmlDevice_t):
                index, part = divmod(ctypes.cast(arguments[0], ctypes.c_void_p).value, 100)
                facts = facts["cards"][index - 1] | {"address": index * 100}
                facts = facts["slices"][part - 1] if part else facts
                arguments = arguments[1:]
            return facts.get("refuses", {}).get(name) or facts.get("lost") or function(facts, *arguments) or 0

        return call

    def _InitWithFlags(box, flags):
        return box.get("init")

    def _SystemGetDriverVersion(box, text, size):
        _fill(text, box["driver"][0].encode())

    def _SystemGetCudaDriverVersion(box, version):
        _fill(version, box["driver"][1])

    def _DeviceGetCount(box, count):
        _fill(count, len(box["cards"]))

    def _DeviceGetHandleByIndex(box, index, handle):
        _point(handle, 100 * (index.value + 1))

    def _DeviceGetName(card, text, size):
        _fill(text, card["model"].encode())

    def _DeviceGetUUID(card, text, size):
        _fill(text, card["uuid"].encode())

    def _DeviceGetCudaComputeCapability(card, major, minor):
        _fill(major, card["capability"][0])
        _fill(minor, card["capability"][1])

    def _DeviceGetMemoryInfo(card, memory):
        memory._obj.total, memory._obj.free = int(card["memory"]), int(card["memory"] - card.get("used", 0))

    def _DeviceGetComputeMode(card, mode):
        _fill(mode, card.get("mode", 0))

    def _DeviceGetComputeRunningProcesses(card, count, processes):
        _fill(count, len(running := card.get("processes", ())))
        if processes is None:
            return running and pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for process, (pid, used) in zip(processes, running, strict=False):
            process.pid, process.usedGpuMemory = pid, int(used)
        return None

    def _DeviceGetMigMode(card, current, pending):
        _fill(current, int("slices" in card))
        return "slices" not in card and card["capability"][0] < 8 and pynvml.NVML_ERROR_NOT_SUPPORTED

    def _DeviceGetMaxMigDeviceCount(card, count):
        _fill(count, 7)

    def _DeviceGetMigDeviceHandleByIndex(card, index, handle):
        _point(handle, card["address"] + index.value + 1)
        return not any(card["slices"][index.value :][:1]) and pynvml.NVML_ERROR_NOT_FOUND


def _point(handle, address):
    ctypes.cast(handle, ctypes.POINTER(ctypes.c_void_p))[0] = address


FULL, FILLS, STICKY, ALONE, TINY = range(5)
GOOD = (ALONE, 5, 6, 7)
ILLEGAL = "CUDA error: an illegal memory access was encountered"


def troubled(folder):
    """Of eight GPUs, one is full, one is yet to be filled, one fails, one is exclusive and one tiny."""
    odd = [{"used": 39.7e9}, {}, {"error": ILLEGAL}, EXCLUSIVE, {"memory": 1e9, "model": "NVIDIA A400"}]
    return Box(folder, [A100 | facts for facts in [*odd, {}, {}, {}]])


def study(folder, seconds=0.0, seeds=8, values=11, **fixed):
    content = {
        "fixed": {"method": "./train.py:train", "seconds": seconds, **fixed},
        "compare": {"x": list(range(values))},
        "metric": {"name": "loss", "goal": "minimize"},
        "seeds": seeds,
    }
    (Path(folder) / "box.yaml").write_text(json.dumps(content))
    return Path(folder) / "box.yaml"


@contextmanager
def once(condition, action):
    """Acts on another thread, as soon as the condition holds."""
    is_over = threading.Event()

    def watch():
        while not is_over.wait(0.02):
            if condition():
                return action()
        return None

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
