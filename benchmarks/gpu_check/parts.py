"""The parts of the check, and how one is run in a process of its own. Imports only the standard library."""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

_REPOSITORY = Path(__file__).parents[2]
_OUT_OF_TIME = {"status": "incomplete", "reason": "it ran out of time"}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Part:
    function: str
    """It takes a `Setup`, and yields figures."""
    seconds: float
    needed: bool = False
    """No later part can run without it."""
    times: bool = False
    """Its targets are of speed. Missing any other target is a failure."""


PARTS = {
    "machine": Part(".machine:describe", 30, needed=True),
    "materials": Part(".supplies:prepare", 30, needed=True),
    "agreement": Part(".supplies:agreement", 60),
    "study": Part(".study:run", 45),
    "heads": Part(".heads:measure", 40, times=True),
    "all": Part(".rivals:whole_encoder", 170, times=True),
    "lora": Part(".rivals:lora", 180, times=True),
    "tests": Part(".suite:run", 40),
}


@dataclass(frozen=True)
class Setup:
    scratch: str
    data: str | None
    stand_in: bool
    deadline: float = 0.0
    """When the part's process is ended, in seconds since 1970."""

    @property
    def device(self) -> str:
        return "gpu" if self.stand_in else "cuda"


class NoGpuError(Exception):
    pass


class IncompleteError(Exception):
    """A part has given all the figures that it can, but some are missing."""


def run_part(name: str, setup: Setup, deadline: float) -> dict[str, Any]:
    """Its status, why that is not `ok`, and its figures. Those that came before a crash are kept."""
    part, diary, start = PARTS[name], Path(setup.scratch, f"{name}.jsonl"), time.time()
    diary.write_text("")
    arguments = [part.function, str(diary), json.dumps(asdict(replace(setup, deadline=deadline)))]
    environment = {**os.environ, **_OFFLINE, "EPISWEEP_CACHE": str(Path(setup.scratch, "cache"))}
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, *arguments],
        cwd=_REPOSITORY,
        env=environment,
        stdout=sys.__stderr__,
        start_new_session=True,
    )
    try:
        ending = {"status": "failed", "reason": f"its process ended with {process.wait(deadline - start)}"}
    except subprocess.TimeoutExpired:
        ending = _OUT_OF_TIME
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With whatever it started.
        process.wait()
    entries = [json.loads(line) for line in diary.read_text().splitlines()]
    figures = [entry for entry in entries if "status" not in entry]
    ending = next((entry for entry in entries if "status" in entry), ending)
    if part.times and setup.stand_in:
        figures = [figure | {"met": None} for figure in figures]
    missed = [figure["what"] for figure in figures if figure["met"] is False]
    if missed and not part.times and ending["status"] != "failed":
        ending = {"status": "failed", "reason": "; ".join(missed)}
    return ending | {"seconds": round(time.time() - start, 1), "figures": figures}


def _work(function: str, diary: str, setup: str) -> None:
    def note(**entry: Any) -> None:
        with Path(diary).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    module, _, name = function.partition(":")
    try:
        for figure in getattr(import_module(module, __package__), name)(Setup(**json.loads(setup))):
            note(**asdict(figure))
    except NoGpuError as error:
        note(status="no GPU", reason=str(error))
    except ModuleNotFoundError as error:
        note(status="incomplete", reason=f"it needs the library {error.name}")
    except IncompleteError as error:
        note(status="incomplete", reason=str(error))
    except TimeoutError:
        note(**_OUT_OF_TIME)
    except Exception as error:
        traceback.print_exc()
        note(status="failed", reason=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    else:
        note(status="ok", reason="")


if __name__ == "__main__":
    # By its own name, or the parts would raise another class of NoGpuError than this one.
    import_module(__spec__.name)._work(*sys.argv[1:])
