"""Tables, plans and status as DataFrames and HTML, and the report's charts as figures."""

import io
from pathlib import Path

import pytest
from IPython.lib.pretty import pretty
from matplotlib.figure import Figure

import episweep
from tests.search.toy import Toy

HOSTILE = "<img src=x> $\\bad{$"


@pytest.fixture(scope="module")
def done(tmp_path_factory, toy_encoder):
    toy = Toy(tmp_path_factory.mktemp("views"), toy_encoder)
    variants = {HOSTILE: {"method": "tfidf"}, "mlp": {"tune": {"weight_decay": [0.1, 0.2]}}}
    study = toy.study(variants=variants, compare={"shots": [5, "all"]}, baseline={"variant": "mlp"})
    return study, toy.run(study)


def test_a_table_prints_as_itself_and_gives_its_rows(done):
    table = done[1].table
    assert repr(table) == str(table) == table.render()
    assert table.to_pandas()["mean"].tolist() == table.to_arrow()["mean"].to_pylist()
    assert all(f"{mean:.3f}" in table._repr_html_() for mean in table.to_pandas()["mean"])


def test_a_plan_and_a_status_have_a_row_for_each_cell(done):
    study, result = done
    plan, status = episweep.plan(study, result.out).to_pandas(), episweep.status(result.out).to_pandas()
    assert plan.cell.tolist() == status.cell.tolist()
    assert plan.shots.tolist() == ["5", "all", "5", "all"]
    assert plan.tuned.tolist() == ["", "", "weight_decay in [0.1, 0.2]", "weight_decay in [0.1, 0.2]"]
    assert plan.done.tolist() == (status.tuned + status.final).tolist() == [2, 2, 4, 4]


def test_ipythons_terminal_shows_the_same_views_as_text(done):
    study, result = done
    assert pretty(result).startswith(result.table.render(width=120).rstrip())
    assert pretty(result).endswith("12 trials ran, 0 were done before.")
    assert "4 cells, 12 trials, 12 done" in pretty(episweep.plan(study, result.out))
    assert "12 of 12 trials ended" in pretty(episweep.status(result.out))


def test_a_users_text_stays_text_in_each_view(done):
    study, result = done
    for view in (result, result.table, episweep.plan(study), episweep.status(result.out)):
        assert "&lt;img src=x&gt;" in view._repr_html_()
        assert "<img" not in view._repr_html_()


def test_the_figures_are_the_reports_and_can_be_edited_and_saved(done, tmp_path):
    figures = episweep.figures(done[1].out)
    assert not Path(done[1].out, "figures").exists()
    files = episweep.report(done[1].out, to=tmp_path).figures
    assert list(figures) == [Path(file).stem for file in files[::2]]
    assert all(isinstance(figure, Figure) and figure.get_label() for figure in figures.values())
    for figure in list(figures.values())[:2]:
        figure.set_size_inches(9, 7)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf")
        assert b"/Type3" not in pdf.getvalue()
        assert figure._repr_png_().startswith(b"\x89PNG")
