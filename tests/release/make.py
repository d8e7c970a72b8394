"""Makes `pinned/` with the code of the commits below: `python -m tests.release.make RECORDER`, in a clone.

It is kept to show how the files came about, and to pin more. No change to episweep is a reason to run it.
"""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

# For each recorder, the commit whose code it runs, and the folder that it fills.
RECORDERS = {
    "recording": ("4704fa8", "pinned"),
    "recording_studies": ("6e976ef", "pinned/studies"),
    "recording_encoders": ("6e976ef", "pinned/encoders"),
    "recording_mended": ("6e976ef", "pinned/mended"),
}
# Manifests and tracebacks record where they were made, so the place must say nothing of the machine.
WORKSHOP = Path("/tmp/episweep-release")


def main(recorder):
    commit, folder = RECORDERS[recorder]
    here, there = Path(__file__).parent, WORKSHOP / "tests" / "release"
    archive = subprocess.run(["git", "archive", commit], cwd=here.parents[1], capture_output=True, check=True)
    WORKSHOP.mkdir()
    try:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(WORKSHOP, filter="data")
        shutil.copytree(
            here, there, ignore=shutil.ignore_patterns("pinned", "__pycache__"), dirs_exist_ok=True
        )
        environment = {"PYTHONPATH": str(WORKSHOP), "EPISWEEP_CACHE": str(WORKSHOP / "cache")}
        command = [sys.executable, "-B", "-m", f"tests.release.{recorder}"]
        subprocess.run(command, cwd=WORKSHOP, env=environment, check=True)
        shutil.rmtree(here / folder, ignore_errors=True)
        shutil.copytree(there / folder, here / folder)
    finally:
        shutil.rmtree(WORKSHOP)


if __name__ == "__main__":
    main(sys.argv[1])
