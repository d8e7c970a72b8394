"""The shipped notebook runs in a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.pages import ROOT


@pytest.mark.real
@pytest.mark.ray
def test_the_notebook_runs_and_draws_its_views(tmp_path, real_encoder, monkeypatch):
    real_encoder("sentence-transformers/all-MiniLM-L6-v2")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
    # So small a study might otherwise do without Ray, whose workers cannot see the kernel's classes.
    [run] = (cell for cell in notebook.cells if cell.source.startswith("episweep.run("))
    run.source = run.source.removesuffix(")") + ", workers=2)"
    updates, kinds = [], set()

    class Client(NotebookClient):
        def process_message(self, message, *place):
            kinds.add(message["msg_type"])
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *place)

    Client(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    assert any("Plan of study" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
    assert "refund" in shown[-1]["text/plain"].splitlines()[-1]

    assert sum("<progress" in update for update in updates) > 1
    assert "clear_output" not in kinds
    assert [output.output_type for output in run.outputs].count("display_data") == 1
    assert not any("\x1b" in output.get("text", "") for output in run.outputs)
    assert "Decided: " in run.outputs[-1].data["text/html"]
    assert "failed" not in run.outputs[-1].data["text/html"]
