"""The views in a Jupyter kernel, and their output in a browser."""

import json

import nbformat
import plotly.offline
import pytest
from layout_checks import assert_no_clipped_labels, assert_no_overlapping_labels
from nbclient import NotebookClient
from report.models import VIEW_NAMES

_SETUP_CELL = """
from glassnet import TableClassifier, inspect
from report.models import create_long_name_table

table, target_name = create_long_name_table(class_count=5)
model = TableClassifier().fit(table.drop(target_name), table[target_name])
inspection = inspect(model, table)
"""
_PLOTLY_TYPE = "application/vnd.plotly.v1+json"


@pytest.fixture(scope="module")
def outputs_by_view(request):
    """Run one cell per view in a kernel, and return what each of them displayed."""
    view_names = [*VIEW_NAMES, "loss_curves", "worked"]
    sources = [_SETUP_CELL, *(f"inspection.{name}()" for name in view_names)]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    directory = str(request.path.parents[1])
    NotebookClient(notebook, resources={"metadata": {"path": directory}}).execute()
    outputs = [cell.outputs for cell in notebook.cells]
    assert not [output for cell in outputs for output in cell if output.get("name") == "stderr"]
    return {name: cell[-1]["data"] for name, cell in zip(view_names, outputs[1:], strict=True)}


def test_each_view_displays_itself_with_its_provenance(outputs_by_view):
    for name in VIEW_NAMES:
        figure = outputs_by_view[name][_PLOTLY_TYPE]
        assert figure["data"]
        assert "Computed with" in figure["layout"]["title"]["subtitle"]["text"].replace("<br>", " ")
    assert len(outputs_by_view["boundary"][_PLOTLY_TYPE]["frames"]) > 2
    assert "<math>" in outputs_by_view["worked"]["text/html"]


def test_figures_with_long_names_have_no_overlapping_or_clipped_labels(outputs_by_view, open_page):
    page = open_page("data:text/html,<div id=plot style='width: 800px'></div>")
    page.add_script_tag(content=plotly.offline.get_plotlyjs())
    draw_figure = "(figure) => Plotly.newPlot('plot', JSON.parse(figure)).then(() => {})"
    names = ("mistakes", "importance", "effects", "explanation", "diagram", "boundary", "neurons")
    for name in names:
        page.evaluate(draw_figure, json.dumps(outputs_by_view[name][_PLOTLY_TYPE]))
        assert_no_clipped_labels(page)
        assert_no_overlapping_labels(page)
