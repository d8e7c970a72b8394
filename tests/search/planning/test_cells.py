import pytest

import search
from search.errors import StudyError
from tests import tiny


def axes(plan):
    return [tuple(cell.axes.values()) for cell in plan.cells]


def test_an_axis_makes_no_cells_for_a_method_that_does_not_read_it(toy):
    compare = {"method": ["zero_shot", "mlp", "epinet"], "shots": [5, 10], "index_size": [1, 30]}
    assert axes(search.plan(toy.study(compare=compare))) == [
        ("zero_shot", None, None),
        ("mlp", 5, None),
        ("mlp", 10, None),
        *(("epinet", shots, size) for shots in (5, 10) for size in (1, 30)),
    ]


def test_dropping_a_term_that_a_method_lacks_makes_no_cell(toy):
    compare = {"method": ["prompt", "tara"], "without": [[], ["orth"], ["metric"]]}
    assert axes(search.plan(toy.study(compare=compare))) == [
        ("prompt", None),
        ("tara", []),
        ("tara", ["orth"]),
    ]


def test_later_settings_win(toy):
    demo = {"preset": "demo"}
    study = toy.study(
        {"method": "prompt", "epochs": 1, "batch_size": 1},
        data=None,
        datasets={
            "a": demo,
            "b": demo | {"fixed": {"epochs": 2, "batch_size": 2, "template": "{mask} {text}"}},
        },
        variants={"plain": {}, "own": {"batch_size": 3, "lr": 0.5}},
        tune={"lr": [0.1, 0.2]},
    )
    cells = search.plan(study).cells
    assert [(c.settings["epochs"], c.settings["batch_size"], list(c.tuned)) for c in cells] == [
        (1, 1, ["lr"]),
        (1, 3, []),
        (2, 2, ["lr"]),
        (2, 3, []),
    ]
    assert cells[0].settings["template"] != cells[2].settings["template"] == "{mask} {text}"


def test_a_cell_tunes_only_what_it_reads(toy):
    tune = {"lr": [0.1, 0.2], "weight_decay": [0.1, 0.2], "penalty": [1, 2, 3]}
    study = toy.study(compare={"method": ["zero_shot", "probe", "mlp"], "without": [[], ["l2"]]}, tune=tune)
    found = [(sorted(cell.tuned), cell.tuning_trials) for cell in search.plan(study).cells]
    assert found == [([], 0), (["penalty"], 3), (["lr", "weight_decay"], 4), (["lr"], 2)]


def test_a_conditional_grid_counts_each_point_once(toy):
    tune = {"train": ["head", "top"], "top_layers": {"low": 1, "high": 2, "when": {"train": "top"}}}
    assert search.plan(toy.study(tune=tune, search={"sampler": "grid"})).cells[0].tuning_trials == 3


@pytest.mark.parametrize(
    "keys",
    [
        {"seeds": 1_000_000, "compare": {"shots": [1, 2]}},
        {"compare": {name: list(range(1, 101)) for name in ("shots", "epochs", "batch_size", "hidden_size")}},
        {"tune": {"lr": {"low": 0.1, "high": 1}}, "search": {"trials": 10**12}},
        {"tune": {"epochs": {"low": 1, "high": 10**12}}, "search": {"sampler": "grid"}},
    ],
)
def test_a_study_past_the_limit_is_refused(toy, keys):
    with pytest.raises(StudyError, match="the limit is 1,000,000"):
        search.plan(toy.study(**keys))


@pytest.mark.parametrize(
    ("fixed", "keys", "said"),
    [
        ({"encoder": "./nowhere"}, {}, "there is no folder"),
        ({"train": "top"}, {"tune": {"top_layers": {"low": 1, "high": 9}}}, "top_layers"),
        ({}, {"tune": {"lr": {"low": 0.1, "high": 1}}, "search": {"sampler": "grid"}}, "give a step"),
        ({"acquire": "margin", "shots": "all"}, {}, "none are left"),
    ],
)
def test_nonsense_is_refused_with_the_reason(toy, fixed, keys, said):
    with pytest.raises(StudyError, match=said):
        search.plan(toy.study(fixed, **keys))


def test_a_cloze_method_needs_a_language_head(toy):
    encoder = str(tiny.build_encoder(toy.folder / "sentence", "sentence"))
    with pytest.raises(StudyError, match=r"method=tara: .*masked-language head"):
        search.plan(toy.study({"encoder": encoder}, compare={"method": ["mlp", "tara"]}))


def test_short_classes_and_unread_settings_are_pointed_out(toy):
    warnings = " ".join(search.plan(toy.study({"shots": 31, "index_size": 3})).warnings)
    assert "31 shots" in warnings and "anger (30)" in warnings
    assert "No cell reads index_size" in warnings


def test_a_plan_counts_what_a_run_does_and_has_done(toy):
    study = toy.study(tune={"lr": {"low": 0.001, "high": 0.1}}, search={"trials": 5, "seeds": 2})
    before = search.plan(study, toy.out, price=2.0)
    assert not toy.out.exists()
    assert (before.done, before.cost) == (0, 2 * before.gpu_hours) and before.texts_to_encode > 0
    assert toy.run(study).trained == before.trials == 12
    after = search.plan(study, toy.out)
    assert (after.done, after.seconds, after.texts_to_encode) == (12, 0, 0)
