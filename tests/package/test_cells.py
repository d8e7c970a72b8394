"""Code that is defined in a notebook's cells becomes source, with all that it uses."""

import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import episweep
from models.user_code.importing import load_class
from models.user_code.source import read_source
from search.remote.staging import stage
from search.study import load_study

IMPORTS = "import episweep, torch\nimport numpy as np\nimport sklearn.metrics\nfrom torch import nn"
HEAD = """
class Mine(episweep.Head):
    settings = (episweep.Setting("scale", SCALE),)

    def __init__(self, context):
        super().__init__(context)
        self.net = layer(context)

    def forward(self, x):
        return episweep.Output(self.context.settings.scale * self.net(x.flatten(1)), x.flatten(1))
"""
LAYER = "def layer(context):\n    return nn.Linear(context.width, context.classes, bias=BIAS)"
WITH_PARTS = f"from sklearn.svm import SVC\n{HEAD}\n    kind, parts = nn.ReLU, {{'last': SVC(C=2)}}"


class Notebook:
    def __init__(self, shell):
        self.shell = shell

    def __call__(self, *cells):
        for cell in cells:
            self.shell.run_cell(cell, store_history=True).raise_error()

    def __getattr__(self, name):
        return self.shell.user_ns[name]


@pytest.fixture
def notebook(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    monkeypatch.setenv("IPYTHONDIR", str(toy.folder / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("get_ipython", "display", "__IPYTHON__"):  # IPython leaves these behind.
        monkeypatch.setattr(f"builtins.{name}", lambda: None, raising=False)
    notebook = Notebook(InteractiveShell(config=Config(HistoryManager={"enabled": False})))
    notebook(IMPORTS, "SCALE, BIAS, unused = 2.0, True, object()", LAYER, HEAD)
    return notebook


def study(toy, method, **keys):
    fixed = {"encoder": toy.encoder, "method": method, "shots": 5, "epochs": 2}
    return {"data": {"file": "train.csv"}, "fixed": fixed, "seeds": 1} | keys


def test_only_an_edit_of_what_the_head_uses_retrains_it(toy, notebook):
    def trained(*cells):
        notebook(*cells)
        result = toy.run(study(toy, notebook.Mine))
        assert result.exit_code == 0
        return result.trained

    assert trained() == 1
    assert trained("unused = 5", "%time 1\n# A comment.\n" + HEAD) == 0
    assert trained("BIAS = False") == 1
    assert trained(LAYER.replace("bias=BIAS", "bias=not BIAS")) == 1


def test_its_model_is_refitted_here_and_loads_without_the_notebook(toy, notebook):
    toy.run(study(toy, notebook.Mine))
    model = episweep.export(toy.out, toy.folder / "model", refit=True).folder
    notebook(HEAD.replace("scale * ", "scale / "))
    other = episweep.export(toy.out, toy.folder / "other", refit=True).folder
    assert (other / "weights.safetensors").read_bytes() == (model / "weights.safetensors").read_bytes()
    notebook("del Mine, layer")
    assert episweep.predict(model, ["a text"], trust_code=True).read_all()["prediction"].null_count == 0


def test_a_job_gets_the_same_source_as_a_file(toy, notebook):
    (toy.folder / "beside.py").write_text("WIDTH = 3\n")
    notebook(HEAD.replace("        self.net", "        import beside\n        self.net", 1))
    bundle, path = stage(load_study(study(toy, notebook.Mine)))
    for name, content in bundle._files.items():
        (toy.folder / "job" / name).parent.mkdir(parents=True, exist_ok=True)
        (toy.folder / "job" / name).write_bytes(
            content if isinstance(content, bytes) else content.read_bytes()
        )
    there = load_study(toy.folder / "job" / path)
    source = read_source(there.fixed["method"], there.base)
    assert source == read_source("__main__:Mine", toy.folder)
    assert "beside.py" in dict(source.files)


def test_a_metric_keeps_its_constants_and_its_direction(toy, notebook):
    notebook(
        "COSTS, NAMES = np.array([[0, 1.5], [np.inf, 0]]), {'b', 'a'}",
        "def cost(labels, probabilities):\n"
        "    wrong = sklearn.metrics.zero_one_loss(labels, probabilities.argmax(1))\n"
        "    return COSTS[0, 1] * len(NAMES) * wrong",
        "cost.maximize = False",
    )
    [metric] = load_study(study(toy, "mlp", metric=notebook.cost)).own_metrics.values()
    assert not metric.maximize
    assert "import sklearn.metrics\n" in metric.source.files[0][1]
    assert load_class(metric.source)(np.array([0, 0]), np.eye(2)) == 1.5


def test_a_subclass_with_no_methods_is_found_in_the_history(toy, notebook):
    notebook(
        "class Slow(Mine):\n    defaults = {'lr': 0.5}", "class Slow(Mine):\n    defaults = {'lr': 0.25}"
    )
    assert episweep.plan(study(toy, notebook.Slow)).cells[0].settings["lr"] == 0.25


@pytest.mark.parametrize("magic", ["%%time", "%%capture"])
def test_a_definition_under_a_cell_magic_is_the_one_that_counts(toy, notebook, magic):
    notebook("class Slow(Mine):\n    defaults = {'lr': 0.5}", f"{magic}\n{HEAD.replace('SCALE', '7.0')}")
    notebook(f"{magic}\nclass Slow(Mine):\n    defaults = {{'lr': 0.25}}")
    settings = episweep.plan(study(toy, notebook.Slow)).cells[0].settings
    assert (settings["lr"], settings["scale"]) == (0.25, 7.0)


def test_ordinary_code_of_a_cell_travels(toy, notebook):
    (toy.folder / "note.txt").write_text("a1b22")
    notebook(
        "from __future__ import annotations\nimport re\nfrom scipy.special import expit",
        "DIGITS, PARTS = re.compile('[0-9]+'), {'ours': [layer], 'theirs': nn.ReLU}",
        "def get(unknown: Later = None):\n"
        "    with open('note.txt') as file:\n"
        "        return DIGITS.findall(file.read()), PARTS['ours'][0].__name__, PARTS['theirs'], expit(0)",
    )
    get = load_class(read_source("__main__:get", toy.folder))
    assert get() == (["1", "22"], "layer", notebook.nn.ReLU, 0.5)


def test_a_function_scores_a_table_and_a_model(toy, notebook):
    notebook("def hits(labels, probabilities):\n    return (probabilities.argmax(1) == labels).mean()")
    toy.run(study(toy, "mlp"))
    ours, built_in = episweep.table(toy.out, metrics=[notebook.hits, "accuracy"]).to_pandas()["mean"]
    assert ours == pytest.approx(built_in)
    model = episweep.export(toy.out, toy.folder / "model").folder
    scores = episweep.evaluate(model, "test.csv", metrics=notebook.hits).scores
    assert scores["__main__:hits"] == pytest.approx(scores["accuracy"])


def test_a_change_that_is_not_in_a_modules_file_is_warned_of(toy, notebook, monkeypatch, recwarn):
    (toy.folder / "knobs.py").write_text("import time\nBIAS = True\nclass Knob:\n    size = time.gmtime\n")
    monkeypatch.syspath_prepend(toy.folder)
    notebook("import knobs", LAYER.replace("=BIAS", "=knobs.BIAS"))
    try:
        load_study(study(toy, notebook.Mine))
        assert not [each for each in recwarn if "knobs" in str(each.message)]
        for name, change in {"Knob": "knobs.Knob.size = 3", "BIAS": "knobs.BIAS = False"}.items():
            notebook(change)
            with pytest.warns(UserWarning, match=f"knobs.{name} is not what its file says"):
                load_study(study(toy, notebook.Mine))
    finally:
        del sys.modules["knobs"]


def test_a_whole_model_runs(toy, notebook):
    notebook(
        "from sklearn.dummy import DummyClassifier",
        "class Guess(DummyClassifier):\n    def __init__(self):\n        super().__init__(strategy='prior')",
    )
    result = toy.run(
        {"data": {"file": "train.csv"}, "fixed": {"method": notebook.Guess, "shots": 5}, "seeds": 1}
    )
    assert (result.trained, result.failed) == (1, 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["BIAS = torch.ones(1)"], "layer uses `BIAS`, a Tensor that exists only in this process"),
        (["SCALE = 3.0"], "its `settings` has changed since it was defined"),
        (["Mine.defaults = {'lr': 1.0}"], "its `defaults` has changed"),
        (["def forward(self, x): ...", "Mine.forward = forward"], "its `forward` has changed"),
        ([WITH_PARTS, "Mine.kind = nn.Tanh"], "its `kind` has changed"),
        ([WITH_PARTS, "Mine.parts['last'].set_params(C=9)"], "its `parts` has changed"),
        (["Mine = sklearn.metrics.log_loss"], "log_loss belongs to a library; call it from"),
        (["layer = lambda context: None"], "`layer` is a lambda"),
        (["class Base: ...", HEAD.replace("Head)", "Head, Base)"), "class Base: ..."], "base class Base has"),
        (["Old = Mine", HEAD, "Mine = Old.__init__"], "has no name of its own"),
        (["from sklearn.svm import SVC", "Mine = SVC()"], "an instance of SVC, but each trial makes its own"),
    ],
)
def test_what_its_source_cannot_say_is_refused(toy, notebook, cells, message):
    notebook(*cells)
    with pytest.raises((episweep.ModelError, episweep.StudyError), match=message):
        load_study(study(toy, notebook.Mine))


def test_a_study_that_holds_an_earlier_definition_is_refused(toy, notebook):
    earlier = study(toy, notebook.Mine)
    notebook(HEAD)
    with pytest.raises(episweep.ModelError, match="defined again after the study took it"):
        load_study(earlier)


def test_a_study_file_cannot_name_a_class_of_another_process(toy):
    with pytest.raises(episweep.StudyError, match="this process defines none of that name"):
        episweep.plan(toy.study({"method": "__main__:Mine"}))
