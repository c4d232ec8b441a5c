"""Frames: the JSON messages that hold everything the page renders."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from glassnet.analysis import hidden, landscape, worked
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.optimizer_paths import compare_optimizers
from glassnet.engine.interface import Dataset
from glassnet.lab import assessment
from glassnet.lab.commands import CommandExecutor
from glassnet.lab.encoding import JsonObject, encode_intensities, encode_json
from glassnet.lab.layer_options import describe_options
from glassnet.lab.reading import read_column_names
from glassnet.lab.run import TrainingRun, get_loss_curve
from glassnet.lab.scene import COARSE_RESOLUTION, Scene
from glassnet.lab.session import Minimum, PinnedRun, Session
from glassnet.report.style import format_weight_name
from glassnet.report.views.worked import render_worked_example
from glassnet.utils.typing import Array

_MAX_VISIBLE_NEURONS = 8  # per layer
# While training, a panel's next update is delayed by this multiple of its computation time.
_THROTTLE_FACTOR = 8
# The shortest delay, by panel. Numbers and text must stay long enough to be read.
_MIN_THROTTLE_SECONDS = {
    "hidden_space": 0.05,
    "landscape": 0.05,
    "stepper": 0.05,
    "gradients": 0.25,
    "scores": 0.5,
    "diagnosis": 1.0,
}


class Message(NamedTuple):
    """A sentence for the page's banner. An error also pauses the training."""

    text: str
    is_error: bool = False


@dataclass
class ViewState:
    """The user's selections on the page. Indices that are out of range fall back to defaults."""

    plotted_columns: list[int] = field(default_factory=list)
    first_neurons: dict[str, int] = field(default_factory=dict)  # first visible index, by layer
    hidden_layer: int = 0  # of the hidden space panel, counted from 1; 0 selects the last
    weight_addresses: list[list[int]] = field(default_factory=list)  # the landscape's two axes
    compares_optimizers: bool = False  # on the landscape
    stepper_row: int | None = None  # None when the stepper is closed; -1 selects a row
    is_playing: bool = False


class FrameBuilder:
    """Builds the frames of one connection. A frame omits the parts that need no update."""

    def __init__(self) -> None:
        self._run_id: object = None
        self._scene: Scene | None = None
        self._next_update_times: dict[str, float] = {}  # by panel
        self._sent_lists: dict[str, list[Any]] = {}  # by frame key; the session never mutates them
        self._hidden_space_basis: Array | None = None

    def build_frame(
        self, executor: CommandExecutor, view: ViewState, messages: list[Message]
    ) -> str:
        """Return the next frame as JSON, with `messages` for the page to display."""
        session = executor.session
        run = session.run
        frame: JsonObject = {
            "messages": [message._asdict() for message in messages],
            "settings": asdict(session.settings),
            "pending_settings": session.pending_settings and asdict(session.pending_settings),
            "max_classes": session.settings.max_classes,
            "option_notes": describe_options(session.settings)._asdict(),
            "epoch": run.current.epoch,
            "losses": np.array(run.current.losses),
            "timeline": get_loss_curve(run.timeline),
            "table_name": session.table and session.table.name,
            "model_name": session.saved_model and session.saved_model.name,
            "uses_saved_model": session.get_active_model(session.settings) is not None,
            "undo": _describe_last_session(executor.undo_stack),
            "redo": _describe_last_session(executor.redo_stack),
            "discard_notice": executor.discard_notice,
        }
        if run.id is not self._run_id:  # no panel may lag behind a new run
            self._run_id = run.id
            self._next_update_times = {}
        scene = self._scene
        if (
            scene is None
            or scene.dataset is not run.dataset
            or scene.requested_columns != view.plotted_columns
        ):
            scene = self._reset_scene(session, view)
            frame["scene"] = scene.to_json()
            frame["table_columns"] = _get_table_columns(session)

        context = run.create_context()
        frame["output"] = scene.compute_output(context, context.weights)
        frame["network"] = _build_network(context, scene, view)
        frame |= self._build_throttled_panels(session, context, scene, view)

        list_builders: list[tuple[str, list[Any], Callable[[Any], Any]]] = [
            ("pins", session.pins, lambda pin: _build_pin(pin, scene)),
            ("minima", session.minima, lambda minimum: _build_minimum(minimum, context, scene)),
            ("drawn_points", session.drawn_points, list),
        ]
        for key, items, build_item in list_builders:
            if self._sent_lists.get(key) is not items:
                self._sent_lists[key] = items
                frame[key] = [build_item(item) for item in items]
        return encode_json(frame)

    def _reset_scene(self, session: Session, view: ViewState) -> Scene:
        """Create a new scene, and invalidate every part that depends on it."""
        use_fixed_axes = session.settings.data not in ("table", "lecture", "curve")
        scene = Scene(session.run.dataset, view.plotted_columns, use_fixed_axes=use_fixed_axes)
        self._scene = scene
        self._next_update_times = {}
        self._sent_lists = {}
        return scene

    def _build_throttled_panels(
        self, session: Session, context: InspectionContext, scene: Scene, view: ViewState
    ) -> JsonObject:
        """Build the expensive panels: all of them when paused, or else those that are due."""
        builders: dict[str, Callable[[], Any]] = {
            "hidden_space": lambda: self._build_hidden_space(context, scene, view),
            "landscape": lambda: _build_landscape(session.run, context, view),
            "scores": lambda: assessment.build_scores(session.run),
            "gradients": lambda: assessment.build_gradients(session.run),
            "diagnosis": lambda: assessment.build_diagnosis(session.run),
            "stepper": lambda: _build_stepper(context, view, session.settings.rate),
        }
        panels = {}
        for name, build_panel in builders.items():
            start_time = perf_counter()
            if view.is_playing and start_time < self._next_update_times.get(name, 0):
                continue
            panels[name] = build_panel()
            end_time = perf_counter()
            delay = max(_MIN_THROTTLE_SECONDS[name], _THROTTLE_FACTOR * (end_time - start_time))
            self._next_update_times[name] = end_time + delay
        return panels

    def _build_hidden_space(
        self, context: InspectionContext, scene: Scene, view: ViewState
    ) -> JsonObject | None:
        hidden_layer_count = len(context.architecture.sizes) - 2
        if hidden_layer_count == 0:
            return None
        is_valid = 1 <= view.hidden_layer <= hidden_layer_count
        layer = view.hidden_layer if is_valid else hidden_layer_count
        # Passing the previous basis keeps the projection from flipping between frames.
        hidden_space = hidden.compute_hidden_space(context, layer, 2, self._hidden_space_basis)
        self._hidden_space_basis = hidden_space.basis
        return {
            "layer": layer,
            "coordinates": hidden_space.points[0].T,
            "axis_ranges": [axis[[0, -1]] for axis in hidden_space.axes],
            "heatmap": scene.encode_heatmap(hidden_space.outputs[0]),
            "explained_variance": hidden_space.kept,
        }


def _get_table_columns(session: Session) -> list[str]:
    if session.table is None or session.settings.data != "table":
        return []
    return read_column_names(session.table, session.settings)


def _describe_last_session(stack: tuple[Session, ...]) -> JsonObject | None:
    """Return what the undo or redo button goes back to, or None if `stack` is empty."""
    if not stack:
        return None
    return {"data": stack[-1].settings.data, "epoch": stack[-1].run.current.epoch}


def _build_network(context: InspectionContext, scene: Scene, view: ViewState) -> JsonObject:
    """Build the diagram: the weights of the visible neurons, and their activation maps."""
    architecture = context.architecture
    traces = context.objective.trace_layers(context.weights, Dataset(scene.coarse_grid))
    layer_outputs = [scene.coarse_grid, *(trace.activations for trace in traces)]
    # Neither the inputs nor the outputs of a residual layer are within an activation's range.
    activation_names = ["identity"] + [
        "identity" if options.residual else str(activation)
        for activation, options in zip(
            architecture.activations, architecture.layer_options, strict=True
        )
    ]
    matrices = architecture.get_linear_matrices(context.weights)
    layers = []
    activation_maps = []
    previous_visible = slice(0)
    for layer_index, size in enumerate(architecture.sizes):
        first_neuron = view.first_neurons.get(str(layer_index), 0)
        if not 0 <= first_neuron < size:
            first_neuron = 0
        visible = slice(first_neuron, first_neuron + _MAX_VISIBLE_NEURONS)
        outputs = layer_outputs[layer_index][:, visible].T
        activation_maps.append(_normalize_activations(outputs, activation_names[layer_index]))
        layer: JsonObject = {
            "size": size,
            "first_neuron": first_neuron,
            "visible_count": len(outputs),
        }
        if layer_index > 0:
            matrix = matrices[layer_index - 1][visible]
            layer["biases"] = matrix[:, 0]
            layer["weights"] = matrix[:, 1:][:, previous_visible]
            layer |= architecture.layer_options[layer_index - 1]._asdict()
        layers.append(layer)
        previous_visible = visible
    return {
        "layers": layers,
        "activation_maps": encode_intensities(np.vstack(activation_maps)),
        "map_resolution": COARSE_RESOLUTION,
    }


def _normalize_activations(outputs: Array, activation_name: str) -> Array:
    """Map `outputs`, of shape (neurons, grid cells), to [0, 1].

    The page draws 0.5 as white. It stands for a probability of one half, or else for zero.
    """
    outputs = np.nan_to_num(outputs)
    if activation_name in ("sigmoid", "softmax"):
        signed = 2 * (outputs - 0.5)
    elif activation_name == "tanh":
        signed = outputs
    else:
        signed = outputs / (np.abs(outputs).max(axis=1, keepdims=True) + 1e-9)
    return 0.5 + signed / 2


def _build_landscape(run: TrainingRun, context: InspectionContext, view: ViewState) -> JsonObject:
    """Build the cost surface over two weights, with their trajectory during training."""
    architecture = context.architecture
    sizes = architecture.sizes
    requested_addresses = [
        (layer, neuron, input_number)
        for layer, neuron, input_number in view.weight_addresses
        if 1 <= layer < len(sizes)
        and 1 <= neuron <= sizes[layer]
        and 0 <= input_number <= sizes[layer - 1]
    ]
    default_addresses = [(1, 1, 1), (1, 1, 0)]
    addresses = list(dict.fromkeys(requested_addresses + default_addresses))[:2]
    weight_indices = [architecture.get_weight_index(*address) for address in addresses]
    trajectory = np.array(
        [snapshot.network.weights[weight_indices] for snapshot in run.history], float
    ).T
    resolution = 21 if architecture.weight_count < 5000 else 9
    dataset = context.get_cost_dataset(60 * resolution**2)
    paths = []
    if view.compares_optimizers:
        paths = compare_optimizers(context, weight_indices, trajectory[:, 0], dataset)
    visited = np.hstack([trajectory, *(path.points.T for path in paths)])
    visited = visited[:, np.isfinite(visited).all(axis=0)]
    # Integer bounds keep the axes fixed while the weights move.
    axes = [
        np.linspace(np.floor(values.min()) - 2, np.ceil(values.max()) + 2, resolution)
        for values in visited
    ]
    costs = landscape.compute_cost_grid(context, context.weights, weight_indices, axes, dataset)
    log_costs = np.log(np.clip(np.nan_to_num(costs, nan=np.inf), 1e-9, np.finfo(np.float32).max))
    return {
        "addresses": addresses,
        "names": [format_weight_name(address, sizes) for address in addresses],
        "values": context.weights[weight_indices],
        "axis_ranges": [axis[[0, -1]] for axis in axes],
        "intensities": encode_intensities((log_costs - log_costs.min()) / (np.ptp(log_costs) or 1)),
        "cost_range": np.exp([log_costs.min(), log_costs.max()]),
        "trajectory": trajectory,
        "optimizer_paths": [path._replace(points=path.points.T)._asdict() for path in paths],
        "row_count": dataset.row_count,
    }


def _build_stepper(
    context: InspectionContext, view: ViewState, learning_rate: float
) -> JsonObject | None:
    """Build the worked forward and backward pass of one training row."""
    if view.stepper_row is None or view.is_playing:
        return None
    row = min(view.stepper_row, len(context.x) - 1)
    if row < 0:
        row = worked.find_moderate_error_row(context)
    example = worked.compute_worked_example(context, row, learning_rate, _MAX_VISIBLE_NEURONS)
    dataset = context.objective.prepare_dataset(context.x[[row]], context.y[[row]])
    traces = context.objective.trace_layers(context.weights, dataset)
    return {
        "row": row,
        "html": render_worked_example(context, example).html,
        "activations": [context.x[row], *(trace.activations[0] for trace in traces)],
        "deltas": [None, *(trace.errors for trace in traces)],  # each of shape (1, neurons)
    }


def _build_pin(pin: PinnedRun, scene: Scene) -> JsonObject:
    """Build a pinned run's card. It has an output plot only if the inputs are still the same."""
    network = pin.last_snapshot.network
    output = None
    if scene.dataset.has_same_inputs(pin.dataset):
        context = replace(scene.dataset.train, objective=network.objective)
        output = scene.compute_output(context, network.weights)
    return {
        "label": pin.label,
        "loss_curve": pin.loss_curve,
        "settings": asdict(pin.last_snapshot.settings),
        "output": output,
    }


def _build_minimum(minimum: Minimum, context: InspectionContext, scene: Scene) -> JsonObject:
    return {
        "fraction": minimum.fraction,
        "row_count": minimum.row_count,
        "point_type": minimum.point_type,
        "cost": np.array(minimum.cost),  # as an array, a non-finite cost is encoded as null
        "output": scene.compute_output(context, minimum.weights),
    }
