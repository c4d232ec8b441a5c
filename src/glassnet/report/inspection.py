"""The public `inspect` function: a model's views as notebook figures or as an HTML report."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, Concatenate

import numpy as np

from glassnet.analysis.adapters import create_source_context
from glassnet.analysis.arrays import create_array_context, get_target_names
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis import Finding
from glassnet.analysis.pipelines import use_raw_columns
from glassnet.analysis.provenance import Provenance
from glassnet.cluster.partitions import load_collections
from glassnet.engine import get_engine
from glassnet.errors import InputError
from glassnet.io.files import open_table
from glassnet.io.source import ReadOptions
from glassnet.loading import load
from glassnet.report.chart import Chart
from glassnet.report.charts import ChartFactory
from glassnet.report.figure import View
from glassnet.report.report import create_report_page
from glassnet.report.views.worked import RenderedExample
from glassnet.tabular.metrics import Score
from glassnet.tabular.model import TableModel
from glassnet.training.network import Network


def _create_view_method[**P](
    create_chart: Callable[Concatenate[ChartFactory, P], Chart],
) -> Callable[Concatenate["Inspection", P], View]:
    """Wrap a `ChartFactory` method to return a figure, keeping its signature and docstring."""

    @wraps(create_chart)
    def create_view(self: "Inspection", /, *args: P.args, **kwargs: P.kwargs) -> View:
        with np.errstate(all="ignore"):  # a diverged network is drawn too
            return View.from_chart(create_chart(self._charts, *args, **kwargs))

    return create_view


class Inspection:
    """The result of `inspect`. Each method that plots or draws returns a `View`."""

    def __init__(self, context: InspectionContext) -> None:
        self._context = context
        self._charts = ChartFactory(context)

    mistakes = _create_view_method(ChartFactory.mistakes)
    calibration = _create_view_method(ChartFactory.calibration)
    thresholds = _create_view_method(ChartFactory.thresholds)
    intervals = _create_view_method(ChartFactory.intervals)
    importance = _create_view_method(ChartFactory.importance)
    effects = _create_view_method(ChartFactory.effects)
    explanation = _create_view_method(ChartFactory.explanation)
    explanations = _create_view_method(ChartFactory.explanations)
    diagram = _create_view_method(ChartFactory.diagram)
    boundary = _create_view_method(ChartFactory.boundary)
    neurons = _create_view_method(ChartFactory.neurons)
    hidden_space = _create_view_method(ChartFactory.hidden_space)
    output_surface = _create_view_method(ChartFactory.output_surface)
    loss_curves = _create_view_method(ChartFactory.loss_curves)
    health = _create_view_method(ChartFactory.health)
    cost_along = _create_view_method(ChartFactory.cost_along)
    landscape = _create_view_method(ChartFactory.landscape)
    plane = _create_view_method(ChartFactory.plane)
    curvature = _create_view_method(ChartFactory.curvature)
    restarts = _create_view_method(ChartFactory.restarts)
    learning_rates = _create_view_method(ChartFactory.learning_rates)

    @property
    def rows(self) -> Any:
        """The sampled rows, as indices into X. A view that needs fewer rows uses the first ones."""
        return self._context.row_indices

    @property
    def provenance(self) -> Provenance:
        """The `Provenance` of the scores: which model and which rows they describe."""
        return self._context.provenance

    def worked(self, row: int | None = None, learning_rate: float = 0.01) -> RenderedExample:
        """Show one row's forward and backward pass as HTML formulas with the numbers filled in.

        row: an index into `rows`; by default a row with a moderate error.
        learning_rate: the size of the gradient descent step that is shown.
        """
        with np.errstate(all="ignore"):
            return self._charts.worked(row, learning_rate)

    def scores(self) -> list[Score]:
        """Return the metrics on all rows, as named tuples (name, model, baseline).

        The baseline predicts the majority class, the mean, or by the loss the median or a quantile.
        """
        return self._charts.performance.scores

    def diagnosis(self) -> list[Finding]:
        """Return a `Finding` for each training problem that was detected, causes first."""
        with np.errstate(all="ignore"):
            return self._charts.diagnosis()

    def report(self, path: str | PathLike[str], gifs: str | PathLike[str] | None = None) -> None:
        """Write every view to one HTML file.

        path: the HTML file.
        gifs: a directory to also write the animations to, as GIF files.
        """
        page = create_report_page(self._context)
        page.save(path)
        if gifs is not None:
            page.save_gifs(Path(gifs))


def inspect(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    member: int = 0,
    output: int | None = None,
    device: str | None = None,
) -> Inspection:
    """Return an `Inspection`, which plots `model` on a sample of the rows of `X`.

    model: a `Network`, a table model or its path, or a fitted estimator. That includes
        scikit-learn's MLPs, and a pipeline that ends in an MLP.
    X: the inputs, in any form that `model` accepts.
    y: the targets. A table model reads them from `X` by default.
    member: the index of the network to inspect in a table model's ensemble.
    output: the index of the target, label or quantile that the figures show.
    device: "cpu" or "cuda", where the views are computed; by default the model's device.
    """
    names: dict[str, Any] = {
        field: Path(value).name
        for field, value in (("model", model), ("rows", X))
        if isinstance(value, str | PathLike)
    }
    model = load(model) if isinstance(model, str | PathLike) else getattr(model, "model_", model)
    X, y = load_collections(X, y)
    context = _create_context(model, X, y, member, output)
    context.provenance = replace(context.provenance, **names)
    if device is not None:
        get_engine(device)  # fails early if the device is unavailable
        context.objective = replace(context.objective, device=device)
    return Inspection(context)


def _create_context(
    model: Any, X: Any, y: Any, member: int, output: int | None
) -> InspectionContext:
    if isinstance(model, TableModel):
        with open_table(X, model.complete_options(ReadOptions())) as source:
            return create_source_context(model, source, member, y, output)
    if member and not hasattr(model, "steps"):
        raise InputError("member is for a table model; of a population, pass population[member]")
    if y is None:
        raise InputError("inspect needs the targets y as well as X")
    if isinstance(model, Network):
        curves = model.history.get_curves()
        weights = model.weights.copy()
        return create_array_context(model.objective, weights, curves, X, y, output=output)
    if hasattr(model, "steps"):  # a scikit-learn pipeline
        if hasattr(model[-1], "steps"):
            steps = [*model.steps[:-1], *model[-1].steps]
            numbered_steps = [(str(index), step) for index, (_, step) in enumerate(steps)]
            return _create_context(type(model)(numbered_steps), X, y, member, output)
        final_step = getattr(model[-1], "model_", model[-1])
        transformed = model[:-1].transform(X) if len(model) > 1 else X
        context = _create_context(final_step, transformed, y, member, output)
        if len(model) == 1 or context.table_model:
            return context
        return use_raw_columns(context, model[:-1], X)
    if not hasattr(model, "coefs_"):
        raise InputError(f"model must be a Network, a fitted MLP or a table model; got {model!r}")
    # Imported late, because it imports scikit-learn, which is slow.
    from glassnet.estimators.conversion import extract_model_state

    state = extract_model_state(model, X, y)
    context = create_array_context(
        objective=state.objective,
        weights=state.weights,
        curves=state.curves,
        x=X,
        y=state.targets,
        classes=state.classes,
        target_names=get_target_names(y),
        class_weights=state.class_weights,
        output=output,
    )
    return replace(context, background=getattr(model, "_background", None))
