"""The parts of a generated module that both designs share."""

import re

import numpy as np

from glassnet.engine.gpu.formulas import Expression, write_expressions
from glassnet.engine.gpu.source import CodeBlock, SourceModule
from glassnet.engine.gpu.spec import REGULARIZERS, KernelSpec, Mode
from glassnet.nn.optimizers import (
    UPDATE_FUNCTIONS,
    UPDATE_RULES,
    CostCoefficients,
    StepParameters,
    WeightState,
)
from glassnet.nn.tracing import Math

# The names that a kernel takes as arguments, if its body uses them.
_ARGUMENT_PATTERN = re.compile(
    r"(?<![.\w])(\w+_ptr|row_count|block_start|batch_capacity|first_step|step_count)\b"
)
# Triton would otherwise compile again when one of these is 1, or changes its alignment.
_UNSPECIALIZED_ARGUMENTS = ("row_count", "first_step", "step_count", "totals_ptr")


class _PlannedParameters(StepParameters):
    """`plan_steps` computes the bias correction once, so that no update repeats it."""

    def compute_bias_correction(self, math: Math) -> Expression:
        return Expression("step.bias_correction")


def create_module(spec: KernelSpec) -> SourceModule:
    """Return a module without kernels. For training, it defines `update_weights`."""
    module = SourceModule("kernels.rows", "kernels.steps", "kernels.tiles", "kernels.updates")
    if spec.mode == Mode.TRAINING:
        _add_update_function(module, spec)
    return module


def format_product(spec: KernelSpec, function: str, operands: str) -> str:
    """Return the call of a product's `function`, with a result of `spec.dtype`."""
    call = f'{function}({operands}, "{spec.precision}")'
    return call if spec.dtype == "float32" else f"{call}.to(tl.{spec.dtype})"


def add_kernel(module: SourceModule, name: str, body: CodeBlock) -> str:
    """Define a kernel whose arguments are the buffers and counts that `body` uses."""
    arguments = sorted(set(_ARGUMENT_PATTERN.findall("\n".join(body.lines))))
    unspecialized = [argument for argument in arguments if argument in _UNSPECIALIZED_ARGUMENTS]
    options = f"do_not_specialize={unspecialized}" if unspecialized else ""
    return module.add_function(name, arguments, body, options)


def _add_update_function(module: SourceModule, spec: KernelSpec) -> None:
    """Define `update_weights`, which returns a tile's new state and the sum of its penalties."""

    has_penalty = not {"l1", "l2"}.isdisjoint(spec.regularizers)

    def get_field(name: str) -> Expression | None:
        """None omits the terms of a regularizer. The L1 terms need those of L2."""
        is_used = has_penalty if name == "l2" else name in spec.regularizers
        return Expression(f"step.{name}") if is_used or name not in REGULARIZERS else None

    arguments = (
        Expression("gradient"),
        WeightState(*map(Expression, WeightState._fields)),
        _PlannedParameters(*map(get_field, StepParameters._fields)),
        CostCoefficients(*map(get_field, CostCoefficients._fields)),
    )
    state = "value, first_moment, second_moment"
    body = CodeBlock()
    body.add(f"{state} = state", f"penalty = tl.full((), 0, tl.{spec.dtype})")
    for optimizer_id in spec.optimizer_ids:
        rule = CodeBlock()
        rule.add(f"# {list(UPDATE_RULES)[optimizer_id]}")
        results = UPDATE_FUNCTIONS[optimizer_id](*arguments, np)
        outputs = results if has_penalty else results[:3]
        values = write_expressions(rule, outputs, spec.dtype, "gradient.shape", uses_fast_math=True)
        if has_penalty:
            rule.add(f"{state}, penalties = {values}", "penalty = tl.sum(penalties)")
        else:
            rule.add(f"{state} = {values}")
        if len(spec.optimizer_ids) == 1:
            body.add(*rule.lines)
        else:
            with body.indent(f"if step.optimizer_id == {optimizer_id}:"):
                body.add(*rule.lines)
    body.add(f"return ({state}), penalty")
    parameters = ["gradient", "state", "penalty_mask", "layer_rate", "step"]
    module.add_function("update_weights", parameters, body)
