"""Translates an architecture's stages into matrix products and statements on tiles.

A statement may use these variables, which the kernel around it defines:

    member        the member's index
    rows          rows × 1: the indices in the dataset
    positions     rows × 1: the indices in the batch
    is_row        rows × 1: false for padding
    neurons_N     the tile's columns, in a tensor of width N
    mask_N        rows × columns: false for padding of either kind
    step, batch   in training: the `Step` and its index
"""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from glassnet.engine.gpu.formulas import Expression, add_formula
from glassnet.engine.gpu.source import SourceModule
from glassnet.engine.gpu.spec import KernelSpec, Mode, Segment, list_segments
from glassnet.nn.activations import get_activation
from glassnet.nn.embeddings import EMBEDDINGS, EmbeddingParameters
from glassnet.nn.losses import OutputNeuron, apply_row_weight, get_loss
from glassnet.nn.stages import Operation, Parameter, Stage, Tensor

type Operand = Tensor | Segment  # as an output, a Segment stands for its gradient

# Embeddings reduce their angles, which makes the sine and cosine far cheaper.
_EMBEDDING_MATH: Any = SimpleNamespace(**vars(np))
_EMBEDDING_MATH.sin = partial(Expression, "sin_of_reduced")
_EMBEDDING_MATH.cos = partial(Expression, "cos_of_reduced")


class Product(NamedTuple):
    """A LINEAR, INPUT_GRADIENT or WEIGHT_GRADIENT stage, without the biases."""

    operation: Operation
    matrix: Segment
    inputs: tuple[Tensor, ...]
    outputs: tuple[Operand, ...]


class Statement(NamedTuple):
    """Lines of source that work on tiles of tensors with `width` neurons."""

    lines: tuple[str, ...]
    width: int
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    needs_all_neurons: bool = False  # in one tile
    computes_loss: bool = False  # it assigns the tile's summed loss to `loss`


type Instruction = Product | Statement


def get_variable(operand: Operand | Parameter) -> str:
    """Return the name of `operand` in the generated source."""
    if isinstance(operand, Segment) or operand.layer_index < 0:
        return operand.name
    return f"{operand.name}_{operand.layer_index}"


def translate_stages(spec: KernelSpec, module: SourceModule) -> list[Instruction]:
    """Return the instructions of `spec` in execution order, and add their formulas to `module`."""
    stages = spec.architecture.stages
    translator = _Translator(spec, module)
    instructions = [translator.load_inputs()]
    for stage in stages.forward:
        instructions += translator.translate(stage)
    if spec.mode == Mode.OUTPUTS:
        instructions += [] if spec.records_trace else [translator.store_outputs()]
        return _zero_operand_padding(instructions)

    backward_stages = stages.backward[:1] if spec.mode == Mode.LOSSES else stages.backward
    for stage in backward_stages:
        instructions += translator.translate(stage)
    if spec.mode >= Mode.GRADIENTS and not spec.records_trace:
        for stage in stages.gradients:
            for instruction in translator.translate(stage):
                instructions.insert(_find_earliest_index(instructions, instruction), instruction)
        if stages.input_gradient:
            instructions.append(translator.sum_embedding_gradients(stages.input_gradient))
    return _zero_operand_padding(instructions)


def _find_earliest_index(instructions: list[Instruction], gradient: Instruction) -> int:
    """Return where to insert `gradient`, so that its inputs need not be kept for long."""

    def must_precede(instruction: Instruction) -> bool:
        if isinstance(instruction, Product) and isinstance(gradient, Product):
            # A matrix may be updated along with its gradient, so its other uses come first.
            return instruction.matrix == gradient.matrix
        return not set(instruction.outputs).isdisjoint(gradient.inputs)

    return 1 + max(index for index, item in enumerate(instructions) if must_precede(item))


def _zero_operand_padding(instructions: list[Instruction]) -> list[Instruction]:
    """Padding may hold any value, even NaN, except in the operands of products."""
    products = [item for item in instructions if isinstance(item, Product)]
    operands = {tensor for product in products for tensor in product.inputs}
    padded_instructions = []
    for instruction in instructions:
        if isinstance(instruction, Statement):
            names = [get_variable(output) for output in instruction.outputs if output in operands]
            lines = [f"{name} = tl.where(mask_{instruction.width}, {name}, 0)" for name in names]
            instruction = instruction._replace(lines=(*instruction.lines, *lines))
        padded_instructions.append(instruction)
    return padded_instructions


class _Translator:
    def __init__(self, spec: KernelSpec, module: SourceModule) -> None:
        self.spec = spec
        self.module = module
        self.architecture = spec.architecture
        self.segments = {segment.name: segment for segment in list_segments(spec.architecture)}

    def translate(self, stage: Stage) -> Iterator[Instruction]:
        """Yield the instructions of `stage`."""
        width = self.architecture.sizes[stage.layer_index + 1]
        inputs: Any = tuple(map(self._get_operand, stage.inputs))
        outputs: Any = tuple(map(self._get_operand, stage.outputs))
        matrix = self.segments[f"weights_{stage.layer_index}"]
        biases = self.segments[f"biases_{stage.layer_index}"]
        match stage.operation:
            case Operation.LINEAR:
                yield Product(stage.operation, matrix, inputs, outputs)
                line = f"{get_variable(outputs[0])} += {biases.name}"
                yield Statement((line,), width, (*outputs, biases), outputs)
            case Operation.INPUT_GRADIENT:
                yield Product(stage.operation, matrix, inputs, outputs)
            case Operation.WEIGHT_GRADIENT:
                yield Product(stage.operation, matrix, inputs, (matrix,))
                deltas = get_variable(inputs[0])
                line = f"d_{biases.name} = sum_over_rows({deltas}, mask_{width})"
                yield Statement((line,), width, inputs[:1], (biases,))
            case Operation.ACTIVATION:
                yield self._apply_activation(stage.layer_index, *inputs, *outputs)
            case Operation.SOFTMAX:
                yield self._apply_softmax(*inputs, *outputs)
            case Operation.LOSS:
                yield self._apply_loss(inputs, *outputs)
            case _:
                yield self._apply_stage_formula(stage, width, inputs, *outputs)

    def load_inputs(self) -> Instruction:
        """Return the statement that reads the first layer's inputs from the dataset."""
        inputs = self.architecture.stages.layers[0].inputs
        width = inputs.width
        if self.architecture.embeddings:
            lines, parameters = self._apply_embeddings("inputs, _, _, _")
            return Statement(lines, width, parameters, (inputs,))
        value = f"tl.load(x_ptr + rows * {width} + neurons_{width}, mask_{width}, 0)"
        if self.spec.is_sparse:
            matrix = "x_ptr, column_indices_ptr, row_offsets_ptr"
            value = f"load_sparse_tile({matrix}, rows, is_row, neurons_{width})"
        return Statement((f"inputs = {value}",), width, (), (inputs,))

    def store_outputs(self) -> Instruction:
        """Return the statement that writes the buffer `outputs`: members × rows × outputs."""
        outputs = self.architecture.stages.layers[-1].outputs
        width = outputs.width
        lines = (
            f"offsets = (member * row_count + rows) * {width} + neurons_{width}",
            f"tl.store(outputs_ptr + offsets, {get_variable(outputs)}, mask_{width})",
        )
        return Statement(lines, width, (outputs,), ())

    def sum_embedding_gradients(self, d_inputs: Tensor) -> Instruction:
        """Return the statement for the embeddings' gradients, which computes them again."""
        names = EmbeddingParameters._fields
        lines, parameters = self._apply_embeddings(f"_, {', '.join(f'by_{n}' for n in names)}")
        width = d_inputs.width
        sums = [
            f"d_{name} = sum_over_rows({get_variable(d_inputs)} * by_{name}, mask_{width})"
            for name in names
        ]
        return Statement((*lines, *sums), width, (d_inputs, *parameters), parameters)

    def _apply_embeddings(self, results: str) -> tuple[tuple[str, ...], tuple[Segment, ...]]:
        """Return lines that assign the embeddings and their derivatives to `results`."""
        width = self.architecture.sizes[0]
        names = EmbeddingParameters._fields
        columns = self.architecture.column_count
        kinds = {embedding.kind for embedding in self.architecture.embeddings}
        formula = partial(_select_embedding, kinds)
        call = self._call("embeddings", formula, ["x", "kind_ids", "categories", *names])
        lines = (
            f"records = embeddings_ptr + 3 * tl.minimum(neurons_{width}, {width - 1})",
            "kind_ids = tl.load(records)",
            f"x = tl.load(x_ptr + rows * {columns} + tl.load(records + 1), mask_{width}, 0)",
            f"categories = tl.load(records + 2).to(tl.{self.spec.dtype})",
            f"{results} = {call}",
        )
        return lines, tuple(self.segments[name] for name in names)

    def _apply_activation(
        self, layer_index: int, z: Tensor, a: Tensor, derivatives: Tensor
    ) -> Statement:
        key = self.architecture.activations[layer_index]
        call = self._call(str(key), get_activation(key).formula, ["z"], [get_variable(z)])
        names = (get_variable(a), get_variable(derivatives))
        lines = [f"{', '.join(names)} = {call}"]
        is_hidden = layer_index < len(self.architecture.activations) - 1
        if is_hidden and "dropout" in self.spec.regularizers:
            neurons = f"{sum(self.architecture.sizes[1 : layer_index + 1])} + neurons_{z.width}"
            lines += [
                "keys = tl.load(dropout_keys_ptr + batch * batch_capacity + positions)",
                f"dropout_scales = draw_dropout_scales(keys, {neurons}, step.dropout)",
                *(f"{name} *= dropout_scales" for name in names),
            ]
        return Statement(tuple(lines), z.width, (z,), (a, derivatives))

    def _apply_softmax(self, z: Tensor, a: Tensor) -> Statement:
        log_a = _get_logarithm(a)
        is_neuron = f"neurons_{z.width} < {z.width}"
        lines = (
            f"{get_variable(log_a)} = compute_log_softmax({get_variable(z)}, {is_neuron})",
            f"{get_variable(a)} = tl.exp({get_variable(log_a)})",
        )
        return Statement(lines, z.width, (z,), (log_a, a), needs_all_neurons=True)

    def _apply_loss(self, inputs: tuple[Tensor, ...], deltas: Tensor) -> Statement:
        assert self.spec.loss
        if len(inputs) < len(OutputNeuron._fields):  # a softmax, whose loss reads no derivative
            a = inputs[-1]
            inputs = (_get_logarithm(a), a, a)
        width = deltas.width
        targets = f"tl.load(y_ptr + rows * {width} + neurons_{width}, mask_{width}, 0)"
        if self.spec.has_class_indices:
            is_class = f"tl.load(y_ptr + rows, is_row, 0) == neurons_{width}"
            targets = f"({is_class}).to(tl.{self.spec.dtype})"
        call = self._call(
            self.spec.loss.name,
            get_loss(self.spec.loss).formula,
            [*OutputNeuron._fields, "y", "parameter"],
            [*map(get_variable, inputs), "targets", "loss_parameter"],
        )
        parameter_index = f"tl.minimum(neurons_{width}, {width - 1})"
        lines = [
            f"targets = {targets}",
            f"loss_parameter = tl.load(loss_parameter_ptr + {parameter_index})",
            f"losses, {get_variable(deltas)} = {call}",
        ]
        if self.spec.has_row_weights:
            lines.append("row_weights = tl.load(row_weights_ptr + rows, is_row, 0)")
            for name in ("losses", get_variable(deltas)):
                operands = ["value", "row_weight"], [name, "row_weights"]
                lines.append(f"{name} = {self._call('row_weight', apply_row_weight, *operands)}")
        lines.append(f"loss = sum_losses(losses, mask_{width})")
        return Statement(tuple(lines), width, inputs, (deltas,), computes_loss=True)

    def _apply_stage_formula(
        self, stage: Stage, width: int, inputs: tuple[Operand, ...], output: Operand
    ) -> Statement:
        assert stage.formula
        parameters = [f"x{index}" for index in range(len(inputs))]
        arguments = list(map(get_variable, inputs))
        value = self._call(stage.formula.name.lstrip("_"), stage.formula, parameters, arguments)
        name = get_variable(output)
        is_mean = stage.operation == Operation.MEAN_OVER_NEURONS
        if is_mean:
            line = f"{name} = sum_over_neurons({value}, mask_{width}) / {width}"
        elif stage.operation == Operation.SUM_OVER_ROWS:
            line = f"d_{name} = sum_over_rows({value}, mask_{width})"
        else:
            line = f"{name} = {value}"
        return Statement((line,), width, inputs, (output,), needs_all_neurons=is_mean)

    def _call(
        self, name: str, formula: Any, parameters: list[str], arguments: list[str] | None = None
    ) -> str:
        """Add `formula` to the module, and return a call. `arguments` default to `parameters`."""
        function = add_formula(self.module, f"apply_{name}", parameters, formula, self.spec.dtype)
        return f"{function}({', '.join(arguments or parameters)})"

    def _get_operand(self, operand: Tensor | Parameter) -> Operand:
        return operand if isinstance(operand, Tensor) else self.segments[get_variable(operand)]


def _get_logarithm(tensor: Tensor) -> Tensor:
    return tensor._replace(name=f"log_{tensor.name}")


def _select_embedding(kinds: set[str], x: Any, kind_id: Any, category: Any, *others: Any) -> Any:
    """Evaluate each of the embedding `kinds`, and select by `kind_id`, an index into EMBEDDINGS."""
    *parameters, _ = others
    selected: Any = None
    for index, (kind, formula) in enumerate(EMBEDDINGS.items()):
        if kind in kinds:
            values: Any = formula(x, category, EmbeddingParameters(*parameters), _EMBEDDING_MATH)
            if selected:
                pairs = zip(values, selected, strict=True)
                values = [np.where(kind_id == index, *pair) for pair in pairs]
            selected = tuple(values)
    return selected
