"""Reads the examples out of the manual's pages, and runs them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    """A whole page, or one section of it, named as in `docs/data.md#Splits`."""
    file, _, title = page.partition("#")
    text = (ROOT / file).read_text(encoding="utf-8")
    return text.split(f"\n## {title}\n")[1].partition("\n## ")[0] if title else text


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def follow(page, folder):
    """Runs the page's shell blocks and then its Python blocks in the folder. Gives what they printed."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for shell, language in ((["bash", "-ec"], "sh"), ([sys.executable, "-c"], "python")):
        if script := "".join(blocks(page, language)):
            done = subprocess.run(
                [*shell, script], cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            printed += done.stdout
    return printed
