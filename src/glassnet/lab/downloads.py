"""Export of a run as files: the model, its report, and a script that reproduces it."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from glassnet.lab.run import AssignOperation, EditOperation, Operation, TrainingRun, TrainOperation
from glassnet.report.report import create_report_page
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.model import TableModel
from glassnet.tabular.serialization import to_bytes
from glassnet.training.history import TrainingCurves

_MAX_EPOCH_DIGITS = 5

_SCRIPT_TEMPLATE = '''"""Reproduces a run of the glassnet lab, with identical weights."""

import io

import numpy as np

from glassnet import SGD, Adam, Network


def run(x, y):
{statements}
    return network


# The encoded training rows: the network's inputs, followed by the target.
ROWS = """
{rows}"""

if __name__ == "__main__":
    rows = np.loadtxt(io.StringIO(ROWS), np.float32, delimiter=",", ndmin=2)
    network = run(rows[:, :-1], rows[:, -1])
    print("cost", network.loss(rows[:, :-1], rows[:, -1]))
    print("weights", network.weights.tolist())
'''


def export_model(run: TrainingRun) -> bytes:
    """Serialize the current network as a model file."""
    return to_bytes(_create_model(run))


def export_report(run: TrainingRun) -> bytes:
    """Render the HTML report of the current network."""
    model = _create_model(run)
    (ensemble,) = model.ensembles
    curves = ensemble.curves._replace(diverged_epoch=run.diverged_epoch)
    train_context = replace(run.create_context(), curves=curves, table_model=model)
    test_context = run.create_context(use_test_rows=True) if run.dataset.test else None
    return create_report_page(train_context, test_context).render_html().encode()


def export_script(run: TrainingRun) -> bytes:
    """Generate a Python script that holds the training rows and replays the run's operations."""
    rows = np.column_stack([run.dataset.train.x, run.dataset.train.y]).astype(np.float32)
    csv_buffer = io.StringIO()
    np.savetxt(csv_buffer, rows, fmt="%.9g", delimiter=",")
    statements = "\n".join(
        "    " + _format_operation(operation, is_first=index == 0)
        for index, operation in enumerate(run.current.operations)
    )
    return _SCRIPT_TEMPLATE.format(statements=statements, rows=csv_buffer.getvalue()).encode()


EXPORTERS_BY_FILENAME = {
    "model.glassnet": export_model,
    "report.html": export_report,
    "run.py": export_script,
}


def _format_operation(operation: Operation, *, is_first: bool) -> str:
    """Return the Python statement that replays `operation`."""
    if isinstance(operation, EditOperation):
        return f"network[{', '.join(map(str, operation.address))}] = {operation.value!r}"
    if isinstance(operation, AssignOperation):
        return f"network.weights = {operation.weights.tolist()}"
    options = _format_arguments(operation.options)
    if isinstance(operation, TrainOperation):
        return f"network.train(x, y, epochs={operation.epochs}, {options})"
    if not is_first:
        weights = "network.weights"
    elif operation.weights is None:
        initialization_options = _format_arguments(operation.get_initialization_options())
        weights = f"Network.of_sizes({operation.sizes}, {initialization_options}).weights"
    else:
        weights = str(operation.weights.tolist())
    return f"network = Network.of_sizes({operation.sizes}, {options}, weights={weights})"


def _format_arguments(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def _create_model(run: TrainingRun) -> TableModel:
    """Wrap the current network, with the losses interpolated linearly between snapshots."""
    history = run.history
    epochs = np.array([snapshot.epoch for snapshot in history])
    # A very long run counts its epochs in tens, hundreds and so on, to keep the file small.
    epochs //= 10 ** max(0, len(str(epochs[-1])) - _MAX_EPOCH_DIGITS)
    all_epochs = np.arange(1, epochs[-1] + 1)
    train_losses, test_losses = np.array([snapshot.losses for snapshot in history]).T
    curves = TrainingCurves(
        epochs=epochs,
        snapshots=np.array([snapshot.network.weights for snapshot in history]),
        loss=np.interp(all_epochs, epochs, train_losses),
        validation_loss=np.interp(all_epochs, epochs, test_losses),
    )
    network = run.current.network
    ensemble = FoldEnsemble(network.objective.architecture, network.weights[None], curves)
    return replace(run.dataset.model, ensembles=[ensemble])
