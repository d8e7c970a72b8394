import pytest

from search.errors import StudyError
from search.study import load_study, shipped_studies

DATA = "data: {preset: demo}\n"


@pytest.fixture
def load(tmp_path):
    def loaded(text, *overrides, encoding="utf-8"):
        path = tmp_path / "s.yaml"
        path.write_bytes(text.encode(encoding))
        return load_study(path, overrides)

    return loaded


def test_only_data_is_required(load):
    study = load(DATA)
    assert (study.name, study.axes, study.metrics, len(study.seeds)) == ("s", {}, ("weighted_f1",), 5)


def test_a_rate_with_no_dot_is_a_number(load):
    study = load(DATA + "fixed: {lr: 1e-5}\ntune: {encoder_lr: [1e-5, 2E-5]}")
    assert study.fixed["lr"] == 0.00001
    assert study.tune["encoder_lr"].choices == (0.00001, 0.00002)


def test_labels_stay_as_typed(load):
    study = load(
        "data: {file: a.csv, tree: {on: [no, 1.10, null], 010: [true, 1e3]}, split: [0.8, 0.1, 0.1]}"
    )
    spec = study.datasets["data"].spec
    assert spec.tree == {"on": ("no", "1.10", "null"), "010": ("true", "1e3")}
    assert spec.split == (0.8, 0.1, 0.1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load("name: žltý\r\n" + DATA, encoding=encoding).name == "žltý"


def test_anchors_and_merges_work(load):
    study = load(DATA + "variants:\n  a: &a {method: tara, lr: 0.1}\n  b: {<<: *a, lr: 0.2}")
    assert study.variants["b"].fixed == {"method": "tara", "lr": 0.2}


def test_the_setting_decides_whether_a_range_holds_integers(load):
    tune = load(DATA + "tune: {prior_scale: {low: 1, high: 3}, epochs: {low: 1, high: 3}}").tune
    assert (tune["prior_scale"].size, list(tune["epochs"].values())) == (None, [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seeeds: 3", "line 2: seeeds: unknown key; did you mean 'seeds'"),
        ("fixed:\n  epocs: 3", "line 3: fixed.epocs: unknown setting; did you mean 'epochs'"),
        ("search:\n  trails: 3", "line 3: search.trails: unknown key; did you mean 'trials'"),
        ("search: {early_stopping: {grce: 1}}", "did you mean 'grace'"),
        ("seeds: 2\nseeds: 3", "line 3: the key 'seeds' is repeated; it first stands at line 2"),
        ("fixed: {init: xaver}", "fixed.init: .*xavier"),
        ("fixed: {epochs: 2.5}", "fixed.epochs"),
        ("fixed: {shots: -1}", "fixed.shots: expected a count"),
        ("fixed: {shots: true}", "fixed.shots: expected a count"),
        ("compare: {without: [orth, ratio]}", "expected a list of lists"),
        ("compare: {shots: 5}", "compare.shots: expected a list"),
        ("compare: {shots: []}", "the list is empty"),
        ("compare: {lr: [0.001, 1e-3]}", "is repeated"),
        ("compare: {method: [tara, tarra]}", "did you mean 'tara'"),
        ("fixed: {lr: 0.1}\ntune: {lr: [0.1, 0.2]}", "it stands under fixed too"),
        ("tune: {lr: 0.1}", "one value goes under fixed"),
        ("tune: {lr: {low: 0.1, hihg: 1}}", "did you mean 'high'"),
        ("tune: {lr: {low: 1, high: 0.1}}", "must be below high"),
        ("tune: {weight_decay: {low: 0, high: 1, log: true}}", "above zero"),
        ("tune: {epochs: {low: 1, high: 9, step: 0.5}}", "its step must be one"),
        ("tune: {lr: {low: 0.1, high: 1, when: {trian: top}}}", "did you mean 'train'"),
        ("search: {generation: 1000000000}", "search.generation: .*10000, not 1000000000"),
        ("search: {timeout: 1e25}", "search.timeout: expected less than"),
        ("fixed: {hidden_size: 1000000000}", "fixed.hidden_size: .*the limit is 1,000,000$"),
        (f"compare: {{shots: [5, {10**25}]}}", "compare.shots: .*too large"),
        (f"tune: {{batch_size: {{low: 1, high: {10**25}}}}}", "must lie within"),
        ("tune: {lr: {low: 0.1, high: 1, step: 1e-320}}", "makes over 1,000,000 values"),
        ("metric: f1", "unknown metric 'f1'"),
        ("metric: mean_cosine", "list it under report"),
        ("decide: {most: 10}", "decide: it needs a margin"),
        ("decide: true", "decide: it needs a margin"),
        ("decide: {margn: 0.01}", "did you mean 'margin'"),
        ("decide: {margin: 0}", "decide.margin: expected greater than 0"),
        ("decide: {margin: true}", "decide.margin: expected a number"),
        ("decide: {margin: 2}", "runs from 0 to 1, .* write 0.02"),
        ("decide: {margin: 0.01, most: 1}", "decide.most: .*2, not 1"),
        ("decide: {margin: 0.01, most: 100000}", "decide.most: .*1000, not 100000"),
        ("search: {finalists: 1}", "search.finalists"),
        ("search: {tune_on: breir}", "did you mean 'brier'"),
        ("search: {tune_on: nll, sampler: nsga2}\nmetric: [nll, ece]", "nsga2 has several"),
        ("seeds: [1, 1]", "repeated"),
        ("seeds: 0", "expected 1 to"),
        ("search: {time: soon}", "90s, 45m"),
        ("search: {sampler: best}", "tpe"),
        ("baseline: {method: prompt}", "no such axis"),
        ("compare: {method: [tara]}\nbaseline: {method: prompt}", "not among the compared values"),
        ("datasets: {a: {preset: demo}}", "and not both"),
        ("fixed:\n  template: {text} is {mask}", "line 3: not valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "tags are not read"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_cause(load, text, said):
    with pytest.raises(StudyError, match=said) as refusal:
        load(DATA + text)
    assert "s.yaml" in str(refusal.value)


def test_a_misspelt_key_of_the_data_is_refused(load):
    with pytest.raises(StudyError, match=r"line 3: data.lable: unknown key; did you mean 'label'"):
        load("data:\n  file: a.csv\n  lable: x")


@pytest.mark.parametrize("key", ["multi", "multi_label"])
def test_a_value_given_as_a_key_of_the_data_points_to_its_option(load, key):
    with pytest.raises(StudyError, match=f"data.{key}: unknown key; did you mean `several_labels: multi`"):
        load(f"data:\n  file: a.csv\n  {key}: true")


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20)),
        "a: &a [*a]",
        "a: &a {<<: *a}",
        "a: " + "[" * 50_000,
        "# padding\n" * 100_000,
    ],
    ids=["laughs", "cycle", "merge cycle", "nesting", "size"],
)
def test_yaml_that_expands_without_bound_is_refused(load, text):
    with pytest.raises(StudyError, match=r"expands to more|nested more|larger than"):
        load(DATA + text)


def test_overrides_are_read_as_the_file_would_be(load):
    overrides = ("search.trials=3", "lr=1e-4", "template={text}: {mask}", "compare.init=[eye]", "seeds=null")
    study = load(DATA + "seeds: 9\nfixed: {init: xavier}\ntune: {lr: [0.1, 0.2]}", *overrides)
    assert study.fixed == {"lr": 0.0001, "template": "{text}: {mask}"}
    assert (study.search.trials, study.tune, study.axes, len(study.seeds)) == (3, {}, {"init": ["eye"]}, 5)


def test_a_bad_override_is_named(load):
    with pytest.raises(StudyError, match=r"--set search.trials=many: search.trials"):
        load(DATA, "search.trials=many")
    with pytest.raises(StudyError, match="expected key=value"):
        load(DATA, "trials")


def test_a_missing_file_lists_the_shipped_studies():
    with pytest.raises(StudyError, match=r"no study file nowhere.yaml.*demo"):
        load_study("nowhere.yaml")


@pytest.mark.parametrize("name", shipped_studies())
def test_every_shipped_study_loads_and_describes_itself(name):
    assert load_study(name).raw["description"]
