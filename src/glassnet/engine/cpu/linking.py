"""Gives a workspace layout the IDs of its activations, its loss and the formulas of its stages.

The ID of an inlined formula is its index. Any other formula has its elementwise pass compiled
separately, and its ID is the address of that machine code. So a new formula costs one small
compilation, and then one indirect call per stage and block.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np

from glassnet.engine.cpu.compiler import compile_callback
from glassnet.engine.cpu.kernels import bfloat16, elementwise, formula_stages
from glassnet.engine.cpu.kernels.matrices import Matrix, MatrixProduct
from glassnet.engine.cpu.schedule import create_schedule
from glassnet.engine.cpu.simd.formulas import FormulaType
from glassnet.engine.cpu.workspace_layout import STAGE_DTYPE, WorkspaceLayout, create_layout
from glassnet.engine.interface import INLINED_ACTIVATIONS, INLINED_LOSSES
from glassnet.nn.activations import ActivationKey, get_activation
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig, get_loss
from glassnet.nn.stages import Operation, Parameter, Stage, Tensor


@lru_cache(maxsize=256)
def create_linked_layout(
    architecture: Architecture, loss: LossConfig | None, dtype: np.dtype[Any], **options: Any
) -> WorkspaceLayout:
    """Return the result of `create_layout` for the same arguments, with its formula IDs set."""
    schedule = create_schedule(architecture, loss, options["needs_gradients"])
    layout = create_layout(architecture, schedule, loss, dtype, **options)
    for record, stage in zip(layout.stages, schedule.stages, strict=True):
        if stage.formula:
            record["formula_id"] = _link_stage(stage, dtype)
        elif stage.operation is Operation.ACTIVATION:
            activation = architecture.activations[stage.layer_index]
            record["formula_id"] = link_activation(activation, dtype)
        elif stage.operation is Operation.LOSS and loss:
            record["formula_id"] = _link_loss(loss, dtype)
    if options.get("uses_bfloat16"):
        return layout._replace(bfloat16_address=_compile_bfloat16_product())
    return layout


def link_activation(activation: ActivationKey, dtype: np.dtype[Any]) -> int:
    """Return the ID of `activation`, compiling it for `dtype` if necessary."""
    if activation in INLINED_ACTIVATIONS:
        return INLINED_ACTIVATIONS.index(activation)
    formula_type = FormulaType(get_activation(activation).formula)
    return _compile_pass(elementwise.apply_activation, formula_type, dtype)


def _link_loss(loss: LossConfig, dtype: np.dtype[Any]) -> int:
    """Return the ID of `loss`, compiling it for `dtype` if necessary."""
    if loss.name in INLINED_LOSSES:
        return INLINED_LOSSES.index(loss.name)
    formula_type = FormulaType(get_loss(loss).formula)
    return _compile_pass(elementwise.compute_output_deltas, formula_type, dtype, numba.boolean)


def _link_stage(stage: Stage, dtype: np.dtype[Any]) -> int:
    assert stage.formula
    formula_type = FormulaType(stage.formula, tuple(map(_get_input_kind, stage.inputs)))
    weights_type = numba.types.CPointer(numba.from_dtype(dtype))
    if stage.operation is Operation.SUM_OVER_ROWS:
        kernel = formula_stages.sum_over_rows
        return _compile_pass(kernel, formula_type, dtype, weights_type, numba.boolean)
    if stage.operation is Operation.MEAN_OVER_NEURONS:
        return _compile_pass(formula_stages.average_over_neurons, formula_type, dtype, weights_type)
    return _compile_pass(formula_stages.map_elements, formula_type, dtype, weights_type)


def _get_input_kind(operand: Tensor | Parameter) -> str:
    if isinstance(operand, Parameter):
        return "parameter"
    return "row" if operand.is_per_row else "matrix"


@cache
def _compile_bfloat16_product() -> int:
    integer = numba.int64
    pointer = numba.types.CPointer(numba.float32)
    matrix = numba.types.NamedTuple((pointer, integer, integer), Matrix)
    fields = (matrix, matrix, matrix, numba.types.UniTuple(integer, 3), integer, pointer)
    product = numba.types.NamedTuple(fields, MatrixProduct)
    argument_types = (integer, product, pointer, numba.types.CPointer(integer))
    return compile_callback(bfloat16.multiply_in_bfloat16, argument_types, cache_key="float32")


@cache
def _compile_pass(
    kernel: Callable[..., None], formula_type: FormulaType, dtype: np.dtype[Any], *extra_types: Any
) -> int:
    """Return the address of `kernel(formula, layout, stage, workspace, row_count, *extra)`."""
    argument_types = (
        formula_type,
        numba.typeof(elementwise.ElementwiseLayout()),
        numba.from_dtype(STAGE_DTYPE),
        numba.types.CPointer(numba.from_dtype(dtype)),
        numba.int64,
        *extra_types,
    )
    return compile_callback(kernel, argument_types, cache_key=f"{formula_type.name}_{dtype.name}")
