"""Generates the on-chip kernel: one program holds a whole member in registers.

It reads the flat weight vector once, and in training runs many steps before it writes it back.
A matrix is held as inputs × neurons. In training, `state_x` is `x` with its two moments.
"""

from functools import lru_cache
from typing import Any

from glassnet.engine.gpu.generator.module import add_kernel, create_module, format_product
from glassnet.engine.gpu.generator.statements import (
    Instruction,
    Product,
    Statement,
    get_variable,
    translate_stages,
)
from glassnet.engine.gpu.source import CodeBlock, SourceModule
from glassnet.engine.gpu.spec import KernelSpec, Mode, Segment, list_segments, round_up_to_tile
from glassnet.nn.stages import Operation


@lru_cache(maxsize=256)
def load_on_chip_kernel(spec: KernelSpec, tile_rows: int, has_row_loop: bool) -> Any:
    """Return the kernel of `generate_on_chip_module`."""
    return generate_on_chip_module(spec, tile_rows, has_row_loop).load().run_network


def generate_on_chip_module(spec: KernelSpec, tile_rows: int, has_row_loop: bool) -> SourceModule:
    """Return a module that defines the kernel `run_network`, for a grid of members × shards.

    tile_rows: the rows that pass through the network at once.
    has_row_loop: whether a training batch can have more rows than that.
    """
    module = create_module(spec)
    writer = _KernelWriter(spec, translate_stages(spec, module), tile_rows)
    writer.load_member()
    if spec.mode == Mode.TRAINING:
        writer.write_training(has_row_loop)
    else:
        writer.write_evaluation()
    add_kernel(module, "run_network", writer.code)
    return module


class _KernelWriter:
    def __init__(self, spec: KernelSpec, instructions: list[Instruction], tile_rows: int) -> None:
        self.spec = spec
        self.instructions = instructions
        self.tile_rows = tile_rows
        self.segments = list_segments(spec.architecture)
        self.widths = sorted(set(spec.architecture.sizes))
        self.weight_count = spec.architecture.weight_count
        self.code = CodeBlock()

    def load_member(self) -> None:
        """Load the member's weights, and in training their moments."""
        code = self.code
        code.add("member = tl.program_id(0).to(tl.int64)")
        for width in self.widths:
            code.add(f"neurons_{width} = tl.arange(0, {round_up_to_tile(width)})")
        for segment in self.segments:
            name = segment.name
            neurons = f"neurons_{segment.neuron_count}"
            offsets = f"{segment.offset} + {neurons} * {segment.neuron_stride}"
            mask = f"{neurons} < {segment.neuron_count}"
            if segment.input_count:
                inputs = f"neurons_{segment.input_count}[:, None]"
                offsets = f"{offsets} + {inputs}"
                mask = f"({mask}) & ({inputs} < {segment.input_count})"
            code.add("", f"offsets_{name} = {offsets}", f"mask_{name} = {mask}")
            if self.spec.mode == Mode.TRAINING:
                arguments = f"weights_ptr, moments_ptr, member, {self._locate(segment)}"
                code.add(f"state_{name} = load_state({arguments})")
            else:
                pointers = f"weights_ptr + member * {self.weight_count} + offsets_{name}"
                code.add(f"{name} = tl.load({pointers}, mask_{name}, 0)")
        code.add("")

    def write_evaluation(self) -> None:
        """Sum over the rows, whose tiles the shards take in turn."""
        code = self.code
        code.add("shard = tl.program_id(1)")
        self._initialize_totals()
        first_row = f"shard.to(tl.int64) * {self.tile_rows}"
        stride = f"tl.num_programs(1) * {self.tile_rows}"
        with code.indent(f"for start in range({first_row}, row_count, {stride}):"):
            code.add(f"rows = start + tl.arange(0, {self.tile_rows})[:, None].to(tl.int64)")
            code.add("is_row = rows < row_count")
            self._write_instructions(accumulates=True)
        code.add("", "slot = shard * tl.num_programs(0) + member")
        if self.spec.mode >= Mode.LOSSES:
            code.add("tl.store(totals_ptr + slot, total_loss)")
        if self.spec.mode == Mode.GRADIENTS:
            for segment in self.segments:
                pointers = f"gradients_ptr + slot * {self.weight_count} + offsets_{segment.name}"
                code.add(f"tl.store({pointers}, total_d_{segment.name}, mask_{segment.name})")

    def write_training(self, has_row_loop: bool) -> None:
        """Run the planned steps that the member has left."""
        code = self.code
        for layer_index in sorted({segment.layer_index for segment in self.segments}):
            code.add(f"rate_{layer_index} = tl.load(layer_rates_ptr + {layer_index})")
        code.add(
            "remaining_steps = tl.load(step_counts_ptr + member) - first_step",
            "end_index = tl.minimum(step_count, remaining_steps).to(tl.int32)",
            "first_index = 0",
        )
        # Addresses that are hoisted out of the loop would be spilled, unless operands are bfloat16.
        options = f"disable_licm={self.spec.precision != 'bfloat16'}"
        indices = f"tl.range(first_index, tl.minimum(epoch_end, end_index), {options})"
        # The outer loop keeps what an epoch's end needs out of the inner loop's registers.
        with code.indent("while first_index < end_index:"):
            code.add(
                "first_batch = first_index * tl.num_programs(0) + member",
                "epoch = load_step(step_integers_ptr, step_floats_ptr, first_batch)",
                "epoch_end = first_index + epoch.steps_left",
            )
            with code.indent(f"for index in {indices}:"):
                self._write_step(has_row_loop)
            code.add("", "first_index = epoch_end")
            with code.indent("if epoch_end <= end_index:"):
                code.add(f"overflow = tl.full((), 0, tl.{self.spec.dtype})")
                for segment in self.segments:
                    arguments = f"epoch, {self._locate(segment)}, state_{segment.name}"
                    code.add(f"overflow += finish_epoch(weight_history_ptr, {arguments})")
                code.add("add_cost(costs_ptr, epoch, overflow.to(tl.float64))")
        code.add("")
        for segment in self.segments:
            arguments = f"member, {self._locate(segment)}, state_{segment.name}"
            code.add(f"store_state(weights_ptr, moments_ptr, {arguments})")

    def _write_step(self, has_row_loop: bool) -> None:
        code = self.code
        code.add(
            "batch = index * tl.num_programs(0) + member",
            "step = load_step(step_integers_ptr, step_floats_ptr, batch)",
            f"penalty = tl.full((), 0, tl.{self.spec.dtype})",
            *(f"{segment.name} = state_{segment.name}[0]" for segment in self.segments),
        )
        if has_row_loop:
            self._initialize_totals()
            with code.indent(f"for start in range(0, step.row_count, {self.tile_rows}):"):
                self._select_batch_rows("start + ")
                self._write_instructions(accumulates=True)
            for segment in self.segments:
                self._update(segment, f"total_d_{segment.name}")
        else:
            self._select_batch_rows("")
            self._write_instructions(accumulates=False)
        loss = "total_loss" if has_row_loop else "loss"
        code.add(f"add_cost(costs_ptr, step, {loss} * step.loss_scale + penalty)")

    def _locate(self, segment: Segment) -> str:
        return f"{self.weight_count}, offsets_{segment.name}, mask_{segment.name}"

    def _select_batch_rows(self, start: str) -> None:
        self.code.add(
            f"positions = {start}tl.arange(0, {self.tile_rows})[:, None]",
            "rows = tl.load(row_indices_ptr + batch * batch_capacity + positions).to(tl.int64)",
            "is_row = positions < step.row_count",
        )

    def _initialize_totals(self) -> None:
        if self.spec.mode >= Mode.LOSSES:
            self.code.add("total_loss = tl.full((), 0, tl.float64)")
        if self.spec.mode >= Mode.GRADIENTS:
            for segment in self.segments:
                self.code.add(f"total_d_{segment.name} = tl.zeros_like({segment.name})")

    def _write_instructions(self, accumulates: bool) -> None:
        """Pass one tile of rows through the network.

        accumulates: whether to add the loss and gradients to totals, or else to update at once.
        """
        code = self.code
        for width in self.widths:
            code.add(f"mask_{width} = is_row & (neurons_{width} < {width})")
        for instruction in self.instructions:
            if isinstance(instruction, Statement):
                code.add(*instruction.lines)
                if instruction.computes_loss and accumulates:
                    code.add("total_loss += loss")
            else:
                code.add("", self._format_product(instruction))
            # Later instructions read the variable `segment.name`, which an update leaves as it is.
            for segment in instruction.outputs:
                if isinstance(segment, Segment) and accumulates:
                    code.add(f"total_d_{segment.name} += d_{segment.name}")
                elif isinstance(segment, Segment):
                    self._update(segment, f"d_{segment.name}")

    def _format_product(self, product: Product) -> str:
        first, *others = map(get_variable, product.inputs)
        matrix = product.matrix.name
        result = get_variable(product.outputs[0])
        if product.operation == Operation.LINEAR:
            if self._is_narrow_output(product.matrix):
                operands = f"tl.trans({matrix}), tl.trans({first})"
                return f"{result} = tl.trans({format_product(self.spec, 'multiply', operands)})"
            operands = f"{first}, {matrix}"
        elif product.operation == Operation.INPUT_GRADIENT:
            operands = f"{first}, tl.trans({matrix})"
        else:
            result = f"d_{matrix}"
            operands = f"tl.trans({others[0]}), {first}"
        return f"{result} = {format_product(self.spec, 'multiply', operands)}"

    def _is_narrow_output(self, matrix: Segment) -> bool:
        """Triton splits a product among warps by columns if the earlier layers are wide.

        Several warps would then repeat a narrow layer's loss. Transposed, they split its rows.
        """
        is_last = matrix.layer_index == len(self.spec.architecture.activations) - 1
        neuron_count, input_count = matrix.padded_shape
        is_training = self.spec.mode == Mode.TRAINING
        return is_training and is_last and neuron_count < self.tile_rows < input_count

    def _update(self, segment: Segment, gradient: str) -> None:
        state = f"state_{segment.name}"
        coefficients = f"{float(segment.is_penalized)}, rate_{segment.layer_index}"
        penalty = "penalty_term" if segment.is_penalized else "_"
        self.code.add(
            f"{state}, {penalty} = update_weights({gradient}, {state}, {coefficients}, step)"
        )
        if segment.is_penalized:
            self.code.add("penalty += penalty_term")
