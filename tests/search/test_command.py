import json
import os
import re

import pytest

HEAVY = {"torch", "ray", "transformers", "optuna", "datasets", "matplotlib", "sklearn"}


def imported(toy, *arguments):
    done = toy.command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr[-2000:]
    return set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))


def test_help_imports_nothing_heavy(toy):
    modules = imported(toy, "--help")
    assert "typer" in modules and not modules & {*HEAVY, "numpy", "pyarrow", "pydantic"}


def test_a_finished_study_needs_no_ray_torch_or_optuna(toy):
    study = toy.study(tune={"lr": {"low": 0.001, "high": 0.1}}, search={"trials": 5})
    toy.run(study)
    assert not imported(toy, "run", study, "--out", toy.out) & HEAVY


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("sedes=3", "unknown setting"),
        ("init=zero", "gaussian"),
        ("data.train=absent.csv", "absent.csv"),
        ("encoder=nobody/no-such-encoder", "nobody/no-such-encoder"),
    ],
)
def test_a_bad_study_exits_2_with_the_cause_before_anything_starts(toy, override, said):
    done = toy.command(
        "run", toy.study(), "--out", "out", "--set", override, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr and "Traceback" not in done.stderr
    assert not toy.out.exists()


def test_plan_prints_each_cell(toy):
    study = toy.study(
        compare={"method": ["probe", "mlp"]}, tune={"lr": {"low": 0.001, "high": 0.1, "log": True}}
    )
    printed = toy.command("plan", study, "--price", "2").stdout
    assert "method=mlp: 12 tuning and 2 final trials" in printed and "lr from 0.001 to 0.1 (log)" in printed
    assert "GPU-hours, costing" in printed


def test_debug_prints_the_first_trial_as_a_run_would_record_it(toy):
    printed = json.loads(toy.command("run", toy.study(), "--debug").stdout)
    toy.run(toy.study())
    assert toy.scores()[printed["trial_id"]]["test_nll"] == printed["test"]["nll"]


def test_a_shipped_study_is_listed_and_copied_out_but_never_over_a_file(toy):
    assert "demo" in toy.command("studies").stdout
    assert toy.command("studies", "demo", "--to", "mine.yaml").returncode == 0
    assert "preset: demo" in (toy.folder / "mine.yaml").read_text()
    assert toy.command("studies", "demo", "--to", "mine.yaml").returncode == 2
