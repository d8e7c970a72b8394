"""A project may have its own `models` or `search`."""

import os
import subprocess
import sys

import pytest

import episweep
from models.user_code.importing import load_class
from models.user_code.source import read_source

HEAD = """
import episweep
from models.net import Net


class Mine(episweep.Head):
    def __init__(self, context):
        super().__init__(context)
        self.net = Net(context.width, context.classes)

    def forward(self, x):
        import search

        return episweep.Output(search.SCALE * self.net(x.flatten(1)), x.flatten(1))
"""
FILES = {
    "models/__init__.py": "Config = 'theirs'\n",
    "models/net.py": "from models.layers import Linear\nfrom . import types\n\nclass Net(Linear): ...\n",
    "models/layers.py": "from torch.nn import Linear\n",
    "models/types.py": "KIND = 'theirs'\n",
    "search.py": "SCALE = 2.0\n",
    "head.py": HEAD,
}


@pytest.fixture
def project(toy):
    (toy.folder / "models").mkdir()
    for name, text in FILES.items():
        (toy.folder / name).write_text(text)
    return toy


def python(project, script):
    (project.folder / "script.py").write_text(script)
    return subprocess.run([sys.executable, "script.py"], cwd=project.folder, capture_output=True, text=True)


@pytest.mark.ray
def test_the_command_trains_and_exports_a_head_that_imports_them(project):
    study = project.study({"method": "./head.py:Mine"})
    first = os.environ | {"PYTHONPATH": str(project.folder)}
    done = project.command("run", study, "--out", "out", "--workers", "1", env=first)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower()
    assert [row["status"] for row in project.trials()] == ["ok", "ok"]

    model = episweep.export(project.out, project.folder / "exported").folder
    for name in FILES:
        (project.folder / name).unlink()
    assert episweep.predict(model, ["a text"], trust_code=True).read_all()["prediction"].null_count == 0
    assert sys.modules["models"].Head is episweep.Head


@pytest.mark.parametrize(
    ("imports", "found"),
    [
        ("import episweep\nfrom models import Config as it", "theirs"),
        ("import episweep, models\nit = models.Config", "theirs"),
        ("from models.types import KIND as it", "theirs"),
        ("import models.types, models.net\nit = models.types.KIND", "theirs"),
        ("import search\nit = search.SCALE", 2.0),
        ("from models import Head\nfrom models.net import Net\nit = Head.__module__", "models.head"),
        ("from models import Config\nit = Config.__module__", "models.settings.config"),
    ],
)
def test_an_import_means_the_package_that_its_author_meant(project, imports, found):
    (project.folder / "mine.py").write_text(f"{imports}\ndef get(): return it\n")
    assert load_class(read_source("./mine.py:get", project.folder))() == found


def test_a_head_that_takes_only_episweeps_models_keeps_its_ids_beside_the_projects(project):
    assert dict(read_source("./odd.py:Odd", project.folder).files).keys() == {"episweep_user_method.py"}


@pytest.mark.parametrize("name", ["models.head:Mine", "./models/head.py:Mine"])
def test_the_head_may_live_inside_that_package(project, name):
    (project.folder / "models/head.py").write_text(HEAD)
    assert issubclass(load_class(read_source(name, project.folder)), episweep.Head)


def test_a_package_that_lies_elsewhere_is_explained(toy):
    (toy.folder / "head.py").write_text(HEAD)
    with pytest.raises(episweep.StudyError, match="That `models` is episweep's; one of your own must lie"):
        episweep.plan(toy.study({"method": "./head.py:Mine"}))


def test_python_calls_work_until_the_projects_package_is_wanted(project):
    done = python(project, "import episweep\nprint(episweep.data('train.csv').rows)\nimport models.net\n")
    assert done.stdout.split() == [str(episweep.data(project.folder / "train.csv").rows)]
    assert f"`import search` gives episweep's package, and not {project.folder / 'search.py'}" in done.stderr
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError: cannot import models.net")
    assert str(project.folder / "models") in last


def test_a_folder_with_no_init_file_is_named_too(project):
    (project.folder / "models/__init__.py").unlink()
    last = python(project, "import episweep\nepisweep.run\nimport models.net\n").stderr.splitlines()[-1]
    assert f"is episweep's package, and not {project.folder / 'models'}. Rename yours" in last


def test_a_package_that_was_imported_first_is_named_with_the_way_out(project):
    last = python(project, "import models, episweep\nepisweep.run\n").stderr.splitlines()[-1]
    assert f"has imported {project.folder / 'models'} under that name. Rename yours" in last


def test_python_dash_m_works_there(project):
    done = subprocess.run(
        [sys.executable, "-m", "episweep", "studies"], cwd=project.folder, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.ray
def test_a_script_beside_them_runs_its_study_on_ray(project):
    study = project.study({"method": "./head.py:Mine"})
    done = python(project, f"import episweep\nepisweep.run({str(study)!r}, 'out', workers=1)\n")
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in project.trials()] == ["ok", "ok"]


def test_a_ray_that_the_caller_started_beside_them_is_refused(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    with pytest.raises(episweep.StudyError, match=r"would import .*models/__init__.py in place of"):
        episweep.run(project.study({"method": "tfidf"}), project.out, workers=1)
