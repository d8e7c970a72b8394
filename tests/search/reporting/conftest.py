import pytest

from search.reporting import report
from tests.search.reporting.hostile import NAMES
from tests.synthetic import LR, build, classifier


@pytest.fixture(scope="session")
def hostile_report(tmp_path_factory):
    """The output folder and the report of a study that has everything, and whose every name is hostile."""
    path = tmp_path_factory.mktemp("out")

    def skill(trial):
        return float("nan") if (trial.cell, trial.seed) == (0, 2) else trial.cell / 2

    fields = {"name": NAMES[0], "study": {"description": "</pre><script>alert(2)</script>"}, "base": NAMES[1]}
    axes, metrics = {"variant": NAMES[:2], "shots": [5, 10]}, ["accuracy", "nll"]
    score = classifier(skill, classes=NAMES, rows=60)
    space = LR | {"epochs": {"choices": [1, 2]}}
    build(
        path, axes, score, seeds=3, classes=NAMES, rows=60, space=space, trials=6, metrics=metrics, **fields
    )
    return path, report(path)
