"""Generates the layered design's kernels: a matrix product each, with the statements after it.

Tensors pass between kernels in buffers of members × block rows × padded width. A kernel's grid is
(members · column tiles) × row tiles. Weight gradients need no generated code; see `updates.py`.
A product by cuBLAS writes a buffer of its own, and the statements after it become a kernel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from glassnet.engine.gpu.generator.module import add_kernel, create_module, format_product
from glassnet.engine.gpu.generator.statements import (
    Instruction,
    Operand,
    Product,
    Statement,
    get_variable,
    translate_stages,
)
from glassnet.engine.gpu.source import CodeBlock, SourceModule
from glassnet.engine.gpu.spec import (
    MAX_TILE_SIZE,
    KernelSpec,
    Mode,
    Segment,
    list_segments,
    pad_width,
)
from glassnet.engine.gpu.strategy import Tile, choose_product_tile, choose_row_tile
from glassnet.nn.stages import Operation, Tensor
from glassnet.utils.integers import round_up

_SEGMENT_ALIGNMENT = 64  # elements, so that a tile's rows start at a cache line


@dataclass
class FusedKernel:
    """An optional product, and the statements that are applied to its tile."""

    width: int
    product: Product | None = None
    statements: list[Statement] = field(default_factory=list)
    # Set when the source is written:
    name: str = ""
    tile: Tile = field(init=False)

    @property
    def outputs(self) -> list[Operand]:
        outputs = list(self.product.outputs if self.product else ())
        outputs += [output for statement in self.statements for output in statement.outputs]
        return list(dict.fromkeys(outputs))

    @property
    def tile_inputs(self) -> list[Operand]:
        """The operands that the statements need from memory."""
        available = set(self.product.outputs if self.product else ())
        inputs = []
        for statement in self.statements:
            inputs += [operand for operand in statement.inputs if operand not in available]
            available.update(item for item in statement.outputs if isinstance(item, Tensor))
        return list(dict.fromkeys(inputs))

    @property
    def computes_loss(self) -> bool:
        return any(statement.computes_loss for statement in self.statements)


class LayeredProgram(NamedTuple):
    """The kernels for one block of rows."""

    source: SourceModule
    functions: Any  # the loaded module
    schedule: list[FusedKernel | Product]  # each Product is a weight gradient, or is for cuBLAS
    tensors: list[Tensor]  # those that need a buffer


def get_padded_offsets(segments: Sequence[Segment]) -> list[int]:
    """Return each segment's offset in a padded weight vector, then that vector's length."""
    return [0, *accumulate(round_up(item.padded_size, _SEGMENT_ALIGNMENT) for item in segments)]


@lru_cache(maxsize=256)
def generate_layered_program(
    spec: KernelSpec, tile_rows: int, tile_size: int, cublas_matrices: tuple[Segment, ...]
) -> LayeredProgram:
    """Return the kernels of `spec`, with tiles of up to `tile_rows` × `tile_size`.

    cublas_matrices: those whose products are left out of the kernels.
    """
    module = create_module(spec)
    instructions = _buffer_cublas_results(translate_stages(spec, module), cublas_matrices)
    schedule = _fuse_instructions(instructions, cublas_matrices)
    kernels = [item for item in schedule if isinstance(item, FusedKernel)]

    operands: list[Operand] = []
    for item in schedule:
        if isinstance(item, Product):
            operands += item.inputs
        else:
            operands += [*(item.product.inputs if item.product else ()), *item.tile_inputs]
            operands += item.outputs if spec.records_trace else []
    tensors = [operand for operand in dict.fromkeys(operands) if isinstance(operand, Tensor)]

    for kernel in kernels:
        width = pad_width(kernel.width)
        needs_all_neurons = any(item.needs_all_neurons for item in kernel.statements)
        if kernel.product:
            depth = pad_width(kernel.product.inputs[0].width)
            max_columns = width if needs_all_neurons else tile_size
            kernel.tile = choose_product_tile(spec, tile_rows, max_columns, width, depth)
        else:
            kernel.tile = choose_row_tile(tile_rows, width, needs_all_neurons)
        kernel.name = add_kernel(module, _name_kernel(kernel), _write_kernel(spec, kernel, tensors))
    return LayeredProgram(module, module.load(), schedule, tensors)


def _buffer_cublas_results(
    instructions: list[Instruction], cublas_matrices: tuple[Segment, ...]
) -> Iterator[Instruction]:
    """Rename each tensor that cuBLAS writes, so that no kernel stores to a buffer that it loads."""
    for instruction in instructions:
        match instruction:
            case Product(matrix=matrix, outputs=(Tensor() as result,)) if matrix in cublas_matrices:
                buffer = result._replace(name=f"cublas_{result.name}")
                yield instruction._replace(outputs=(buffer,))
                line = f"{get_variable(result)} = {get_variable(buffer)}"
                yield Statement((line,), result.width, (buffer,), (result,))
            case _:
                yield instruction


def _fuse_instructions(
    instructions: Iterator[Instruction], cublas_matrices: tuple[Segment, ...]
) -> list[FusedKernel | Product]:
    schedule: list[FusedKernel | Product] = []
    kernel = None
    for instruction in instructions:
        if isinstance(instruction, Statement):
            # A product's tile cannot span a wide layer, so a reduction over one starts a kernel.
            if kernel is None or (
                kernel.product and instruction.needs_all_neurons and kernel.width > MAX_TILE_SIZE
            ):
                kernel = FusedKernel(instruction.width)
                schedule.append(kernel)
            assert instruction.width == kernel.width
            kernel.statements.append(instruction)
        elif isinstance(instruction.outputs[0], Segment):
            schedule.append(instruction)  # it runs after `kernel`, which may still grow
        elif instruction.matrix in cublas_matrices:
            kernel = None
            schedule.append(instruction)
        else:
            kernel = FusedKernel(instruction.outputs[0].width, instruction)
            schedule.append(kernel)
    return schedule


def _name_kernel(kernel: FusedKernel) -> str:
    if kernel.product is None:
        tensors = [output for output in kernel.outputs if isinstance(output, Tensor)]
        return f"compute_{get_variable(tensors[-1])}"
    direction = "forward" if kernel.product.operation == Operation.LINEAR else "backward"
    return f"run_{direction}_{kernel.product.matrix.layer_index}"


def _write_kernel(spec: KernelSpec, kernel: FusedKernel, stored_tensors: list[Tensor]) -> CodeBlock:
    code = CodeBlock()
    tile = kernel.tile
    padded_width = pad_width(kernel.width)
    column_tile_count = tile.count_column_tiles(padded_width)
    neurons = f"neurons_{kernel.width}"
    # Only a tile that spans a whole row can be wider than its buffer.
    bounds = f", {neurons} < {padded_width}" if tile.columns > padded_width else ""
    segments = list_segments(spec.architecture)
    *offsets, weight_count = get_padded_offsets(segments)

    def locate_segment(segment: Segment) -> str:
        return f"member * {weight_count} + {offsets[segments.index(segment)]}"

    def locate_tile(tensor: Tensor) -> str:
        offset = "block_rows" if tensor.is_per_row else f"block_rows * {padded_width} + {neurons}"
        return f"{get_variable(tensor)}_ptr + {offset}"

    code.add(
        f"member = (tl.program_id(0) // {column_tile_count}).to(tl.int64)",
        f"column_tile = tl.program_id(0) % {column_tile_count}",
        f"{neurons} = column_tile * {tile.columns} + tl.arange(0, {tile.columns})",
        "row_tile = member * tl.num_programs(1) + tl.program_id(1)",
        f"tile_rows = tl.arange(0, {tile.rows})[:, None]",
        f"block_rows = row_tile * {tile.rows} + tile_rows",
        f"positions = block_start + tl.program_id(1) * {tile.rows} + tile_rows",
    )
    _select_rows(code, spec)
    code.add(f"mask_{kernel.width} = is_row & ({neurons} < {kernel.width})", "")

    if kernel.product:
        _write_product(code, spec, kernel.product, tile, locate_segment(kernel.product.matrix))
    for operand in kernel.tile_inputs:
        if isinstance(operand, Segment):
            value = f"tl.load(weights_ptr + {locate_segment(operand)} + {neurons}{bounds})"
        else:
            mask = "" if operand.is_per_row else bounds
            value = f"tl.load({locate_tile(operand)}{mask}).to(tl.{spec.dtype})"
        code.add(f"{get_variable(operand)} = {value}")
    for statement in kernel.statements:
        code.add(*statement.lines)

    code.add("")
    for output in kernel.outputs:
        name = get_variable(output)
        if isinstance(output, Segment):  # a partial sum per row tile
            pointers = f"d_{name}_ptr + row_tile * {padded_width} + {neurons}"
            code.add(f"accumulate({pointers}, d_{name}, block_start{bounds})")
        elif output in stored_tensors:
            code.add(
                f"tl.store({locate_tile(output)}, {name}{'' if output.is_per_row else bounds})"
            )
    if kernel.computes_loss:
        loss = "loss * step.loss_scale" if spec.mode == Mode.TRAINING else "loss"
        code.add(
            f"slot = tl.program_id(1) * {column_tile_count} + column_tile",
            f"member_count = tl.num_programs(0) // {column_tile_count}",
            f"accumulate(totals_ptr + slot * member_count + member, {loss}, block_start)",
        )
    return code


def _select_rows(code: CodeBlock, spec: KernelSpec) -> None:
    if spec.mode != Mode.TRAINING:
        code.add("rows = positions.to(tl.int64)", "is_row = positions < row_count")
        return
    code.add(
        "batch = member",  # the buffers of the steps start at the current one
        "step = load_step(step_integers_ptr, step_floats_ptr, batch)",
        "rows = tl.load(row_indices_ptr + batch * batch_capacity + positions).to(tl.int64)",
        "is_row = positions < step.row_count",
    )


def _write_product(
    code: CodeBlock, spec: KernelSpec, product: Product, tile: Tile, matrix_offset: str
) -> None:
    (operand,) = product.inputs
    (result,) = product.outputs
    assert isinstance(result, Tensor)
    depth = pad_width(operand.width)
    _, matrix_stride = product.matrix.padded_shape
    is_forward = product.operation == Operation.LINEAR
    column_stride, depth_stride = (matrix_stride, 1) if is_forward else (1, matrix_stride)
    columns = f"neurons_{result.width}[None, :] * {column_stride}"
    operands = f"left_ptrs, 1, right_ptrs, {depth_stride}, {depth}, {tile.depth}"
    code.add(
        f"left_ptrs = {get_variable(operand)}_ptr + block_rows * {depth}",
        f"right_ptrs = operand_weights_ptr + {matrix_offset} + {columns}",
        f"{get_variable(result)} = {format_product(spec, 'multiply_from_memory', operands)}",
    )
