"""A single multilayer perceptron."""

import secrets
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glassnet.cluster.partitions import supports_dask
from glassnet.engine.interface import Dataset, Trace
from glassnet.errors import DivergenceError, InputError, warn_caller
from glassnet.nn.activations import SOFTMAX, ActivationFunction
from glassnet.nn.architecture import (
    Architecture,
    check_architecture,
    check_weight_count,
    select_hidden_options,
)
from glassnet.nn.losses import LossFunction, get_loss, loss_from_json, loss_to_json, select_loss
from glassnet.storage.architecture import deserialize_architecture, serialize_architecture
from glassnet.storage.model_file import (
    NETWORK,
    FilePath,
    Json,
    encode_model_file,
    warn_about_subclass,
    write_file,
)
from glassnet.training.curvature import Eigenpairs, compute_eigenpairs, compute_hessian
from glassnet.training.history import History
from glassnet.training.jacobian import compute_input_jacobian
from glassnet.training.layer import Layer
from glassnet.training.objective import Objective
from glassnet.training.serialization import deserialize_run, serialize_run
from glassnet.training.trainable import Trainable
from glassnet.utils.typing import Array
from glassnet.utils.validation import (
    assign_checked,
    check_boolean,
    check_choice,
    check_dtype,
    check_finite,
    check_integer,
    check_range,
    check_seeds,
)


class Network(Trainable):
    """A sequence of layers, and the cost that training minimizes.

    In the shapes of its arrays, M is the number of weights, including biases, gains and shifts.

    layers: a list of `Layer` objects, each of which takes the outputs of the previous one.
    loss: by default the log loss after a sigmoid or softmax, "poisson" after exp, and otherwise
        "squared_error". Also "absolute_error", "huber" and "quantile"; "gamma" and "tweedie" after
        exp; or a function `(prediction, y, math)` that returns one output's loss and derivative.
    loss_parameter: Huber's delta (default 1), the quantile (0.5) or the Tweedie power (1.5); one
        number, or one per output.
    reduction: "mean" or "sum", of the rows' losses.
    l1, l2: add the penalties l1 · Σ|w| and l2/2 · Σw², which exclude biases, gains and shifts.
    weights: the initial values (M,), in the order of the `weights` property.
    seed: for the initial weights, shuffling and dropout; by default a random one.
    dtype: of the weights: float32 or float64.
    threads: the maximum number of threads; by default one per core.
    device: "cpu", or "cuda" for an NVIDIA GPU.
    precision: of the matrix products in training: "float32" (that of the dtype), "tf32" or
        "bfloat16". `training_precision` tells which one the device used.
    snapshot_bytes: the memory that `history` may use for earlier weights, in bytes.

    Attributes:

    layers: a tuple of the layers, whose parameters are views of `weights`.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        loss: str | LossFunction | None = None,
        loss_parameter: float | Sequence[float] | None = None,
        reduction: Literal["mean", "sum"] = "mean",
        l1: float = 0.0,
        l2: float = 0.0,
        weights: ArrayLike | None = None,
        seed: int | None = None,
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
        device: str = "cpu",
        precision: str = "float32",
        snapshot_bytes: int = 16 << 20,
    ) -> None:
        architecture = _create_architecture(layers)
        loss_config = select_loss(layers[-1].activation, loss, loss_parameter)
        loss_config.get_parameters(architecture.sizes[-1])  # raises unless there is one per output
        objective = Objective(
            architecture,
            dtype=check_dtype(dtype),
            loss=loss_config,
            sums_loss=check_choice("reduction", reduction, ("mean", "sum")) == "sum",
            l1=float(check_range("l1", l1)),
            l2=check_range("l2", l2, member_count=1),
            thread_count=None if threads is None else check_integer("threads", threads),
        )
        seeds = check_seeds([secrets.randbits(63) if seed is None else seed])
        buffer = np.empty((1, check_weight_count(architecture.weight_count)), objective.dtype)
        history = History(None, check_integer("snapshot_bytes", snapshot_bytes, minimum=0))
        super().__init__(objective, buffer, seeds, history)
        self.device = device
        self.precision = precision
        self.layers = tuple(
            layer.attach_to(buffer, architecture.layer_offsets[layer_index], seeds, layer_index)
            for layer_index, layer in enumerate(layers)
        )
        if weights is not None:
            self.weights = weights

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for layer in self.layers:  # joblib stores a shared array once per reference
            layer.replace_buffer(self.member_weights)

    @classmethod
    def of_sizes(
        cls,
        sizes: Sequence[int],
        hidden: str | ActivationFunction = "relu",
        output: str | ActivationFunction = "identity",
        *,
        layer_norm: bool = False,
        residual: bool = False,
        **options: Any,
    ) -> "Network":
        """Create a network from its layer sizes.

        sizes: the inputs, then each layer's neurons; [4, 16, 3] has 4 inputs and two layers.
        hidden, output: the activations of the hidden layers and of the last layer.
        layer_norm: whether to apply layer normalization in every hidden layer.
        residual: whether to add a residual connection around every hidden layer that follows a
            hidden layer of the same size.
        options: keyword arguments of `Network`.
        """
        if len(sizes) == 2 and hidden not in ("relu", "identity") and output == "identity":
            warn_caller(f"hidden={hidden!r} has no effect without a hidden layer; specify output")
        activations = [hidden] * (len(sizes) - 2) + [output]
        layer_options = select_hidden_options(
            sizes, check_boolean("layer_norm", layer_norm), check_boolean("residual", residual)
        )
        layers = [
            Layer(inputs, neurons, activation, **parts._asdict())
            for (inputs, neurons), activation, parts in zip(
                pairwise(sizes), activations, layer_options, strict=False
            )
        ]
        return cls(layers, **options)

    @property
    def weights(self) -> Array:
        """A writable view of (M,): every layer's `matrix`, flattened and concatenated."""
        return np.asarray(self.member_weights[0])

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        assign_checked("weights", self.weights, values)

    def index(self, layer: int, neuron: int, input: int) -> int:
        """Return a weight's index in `weights`.

        layer, neuron, input: the weight's address. All three count from 1; input 0 is the bias.
        """
        return self.objective.architecture.get_weight_index(layer, neuron, input)

    def __getitem__(self, address: tuple[int, int, int]) -> float:
        """Return one weight: `network[layer, neuron, input]`. Assignment sets it.

        address: (layer, neuron, input), as in `index`.
        """
        return float(self.weights[self.index(*address)])

    def __setitem__(self, address: tuple[int, int, int], value: float) -> None:
        index = self.index(*address)
        assign_checked("the weight", self.weights[index : index + 1], value)

    @supports_dask
    def __call__(self, x: ArrayLike) -> Array:
        """Return the last layer's outputs (rows, neurons) for `x` (rows, inputs)."""
        return np.asarray(self.objective.compute_outputs(self.member_weights, x)[0])

    @supports_dask
    def predict(self, x: ArrayLike) -> Array:
        """Return class indices under a log loss, and otherwise the outputs.

        The shape is (rows,) for a softmax or a single neuron, and otherwise (rows, neurons).

        x: (rows, inputs).
        """
        outputs = self(x)
        if self.layers[-1].activation == SOFTMAX:
            return np.asarray(outputs.argmax(axis=1))
        if get_loss(self.objective.loss).predicts_classes:
            outputs = (outputs >= 0.5).astype(np.int64)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def loss(self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None) -> float:
        """Return the cost: the mean or sum of the rows' losses, plus the penalties.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        """
        return float(self._compute_costs(x, y, row_weights)[0])

    def gradient(
        self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None
    ) -> list[Array]:
        """Return the gradient of `loss`: for each layer, an array shaped like its `matrix`.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        """
        data = self.objective.prepare_dataset(x, y, row_weights)
        _, gradients = self.objective.compute_costs_and_gradients(self.member_weights, data)
        return self.objective.architecture.get_matrices(gradients[0])

    def jacobian(self, x: ArrayLike) -> Array:
        """Return the derivatives (rows, outputs, inputs) of `network(x)` with respect to `x`."""
        objective = self.objective
        inputs = objective.prepare_inputs(x)
        return compute_input_jacobian(objective.architecture, self.weights, inputs)

    def hessian(self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None) -> Array:
        """Return the second derivatives (M, M) of `loss`, in float64 and the order of `weights`.

        M must be at most 5,000.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        """
        data = self.objective.prepare_dataset(x, y, row_weights)
        return compute_hessian(self.objective, self.weights, data)

    def hessian_eigenvalues(
        self,
        x: ArrayLike,
        y: ArrayLike,
        row_weights: ArrayLike | None = None,
        *,
        count: int = 1,
        smallest: bool = False,
    ) -> Eigenpairs:
        """Return the `count` largest eigenvalues of `hessian`, for a network of any size.

        The result has `values` (count,), unit `vectors` (count, M), and `residuals` (count,), which
        bound the error of each value. A repeated eigenvalue may appear only once.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        count: the number of eigenvalues.
        smallest: whether to return the lowest eigenvalues instead; one is negative at a saddle.
        """
        data = self.objective.prepare_dataset(x, y, row_weights)
        return compute_eigenpairs(self.objective, self.weights, data, count, smallest=smallest)

    def trace(
        self, x: ArrayLike, y: ArrayLike | None = None, row_weights: ArrayLike | None = None
    ) -> list[Trace]:
        """Return each layer's `sums` (pre-activations), `activations` and `errors` (deltas).

        Each is (rows, neurons). `sums` is W x + b, before any layer norm. `activations` includes
        any residual connection. `errors` is the derivative of each row's loss with respect to
        `sums`, or None without `y`.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        """
        objective = self.objective
        if y is not None:
            data = objective.prepare_dataset(x, y, row_weights)
        elif row_weights is None:
            data = Dataset(objective.prepare_inputs(x))
        else:
            raise InputError("row_weights has no effect without y")
        return objective.trace_layers(self.weights, data)

    def save(self, path: FilePath) -> None:
        """Write the network, its `history` and its optimizer's state to `path`.

        After `glassnet.load`, the same calls of `train` give bit-identical weights.
        """
        write_file(path, encode_model_file(NETWORK, _serialize_network(self)))

    def to_onnx(self, path: FilePath) -> None:
        """Write an ONNX graph to `path`. It requires the onnx package.

        The input `X` is (rows, inputs), in the network's dtype. The output `prediction` equals
        `predict(X)`. Under a log loss, `probabilities` holds the last layer's outputs.
        """
        from glassnet.storage import onnx_network

        def trace_outputs(outputs: Any, neuron_count: int) -> onnx_network.Outputs:
            if self.layers[-1].activation == SOFTMAX:
                return onnx_network.trace_classification(outputs, np.arange(neuron_count))
            if get_loss(self.objective.loss).predicts_classes:
                return onnx_network.trace_indicators(outputs, neuron_count, includes_half=True)
            return onnx_network.trace_prediction(outputs, neuron_count)

        onnx_network.export_network(path, self.objective.architecture, self.weights, trace_outputs)

    def __repr__(self) -> str:
        return f"Network({list(self.layers)}, loss={self.objective.loss.name!r})"

    def _check_divergence(self) -> None:
        if self.history.diverged_epoch:
            raise DivergenceError.from_epoch(
                self.history.diverged_epoch, formula_names=self.objective.formula_names
            )


def _serialize_network(network: Network) -> Json:
    warn_about_subclass(network, Network)
    objective = network.objective
    return {
        "architecture": serialize_architecture(objective.architecture),
        "weights": check_finite("weights", network.weights)[None],
        "inits": [layer.init for layer in network.layers],
        "loss": loss_to_json(objective.loss),
        "reduction": "sum" if objective.sums_loss else "mean",
        "l1": objective.l1,
        "l2": np.asarray(objective.l2, float).item(),
        "threads": objective.thread_count,
        "precision": objective.precision,
        "seed": int(network.seeds[0]),
        "run": serialize_run(network.run),
    }


def deserialize_network(fields: Json, device: str) -> Network:
    """Return the network that `save` wrote as `fields`, on `device`."""
    architecture = deserialize_architecture(fields["architecture"])
    layers = [
        Layer(inputs, neurons, activation, init=init, **options._asdict())
        for (inputs, neurons), activation, options, init in zip(
            pairwise(architecture.sizes),
            architecture.activations,
            architecture.layer_options,
            fields["inits"],
            strict=True,
        )
    ]
    network = Network(
        layers,
        **loss_from_json(fields["loss"]).to_network_arguments(),
        reduction=fields["reduction"],
        l1=fields["l1"],
        l2=fields["l2"],
        weights=fields["weights"][0],
        seed=fields["seed"],
        dtype=fields["weights"].dtype,
        threads=fields["threads"],
        device=device,
        precision=fields.get("precision", "float32"),
    )
    network.run = deserialize_run(fields["run"], network.member_weights)
    return network


def _create_architecture(layers: Sequence[Layer]) -> Architecture:
    is_sequence = isinstance(layers, Sequence) and len(layers) > 0
    if not is_sequence or not all(isinstance(layer, Layer) for layer in layers):
        raise InputError("layers must be a list of at least one Layer")
    for layer in layers:
        if type(layer) is not Layer:
            raise InputError(
                f"{type(layer).__name__} is a subclass of Layer, whose methods the engine would "
                "not call; pass a function as the activation of a Layer instead"
            )
    for layer_number, (layer, next_layer) in enumerate(pairwise(layers), start=1):
        if layer.neurons != next_layer.inputs:
            raise InputError(
                f"layer {layer_number + 1} takes {next_layer.inputs} inputs, "
                f"but layer {layer_number} gives {layer.neurons}"
            )
        if layer.activation == SOFTMAX:
            raise InputError(f"layer {layer_number} is a softmax, which only the last layer may be")
    sizes = (layers[0].inputs, *(layer.neurons for layer in layers))
    activations = tuple(layer.activation for layer in layers)
    layer_options = tuple(layer.options for layer in layers)
    return check_architecture(Architecture(sizes, activations, layer_options=layer_options))
