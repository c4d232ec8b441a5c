"""Compiles the formulas of `glassnet.nn` by tracing them with `Register` operands."""

from collections.abc import Callable, Iterator, Sized
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from glassnet.engine.cpu.compiler import (
    VOID_POINTER,
    CallEmitter,
    allocate_variable,
    create_kernel,
    unpack_tuple,
)
from glassnet.engine.cpu.simd import elementary, full_range
from glassnet.engine.cpu.simd.register import I64, Register
from glassnet.engine.cpu.simd.vectors import VectorType, convert_to_register
from glassnet.nn.formula import Formula


class FormulaType(types.Type):
    """The Numba type of a formula ID whose formula is known at compile time.

    input_kinds: for the formula of a stage, "matrix", "row" or "parameter" per input.
    """

    def __init__(self, formula: Formula, input_kinds: tuple[str, ...] = ()) -> None:
        self.formula = formula
        self.input_kinds = input_kinds
        super().__init__("_".join(["Formula", formula.digest, *input_kinds]))


@register_model(FormulaType)
class _FormulaModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, formula_type: FormulaType) -> None:
        super().__init__(model_manager, formula_type, I64)


def vectorize_formulas(*formulas: Callable[..., Any], result_count: int = 1) -> Callable[..., Any]:
    """Return a function for kernels that applies one of `formulas` to vectors.

    The function takes the formula's arguments except `math`: vectors, scalars, or named tuples of
    them, with at least one vector. If there are several formulas, an extra first argument is the
    index of the formula, or a `FormulaType` that replaces them.

    result_count: the number of values that each formula returns.
    """

    def resolve_types(typing_context: Any, *argument_types: Any) -> Any:
        vector_type = next(
            numba_type for numba_type in argument_types if isinstance(numba_type, VectorType)
        )
        return_type = types.UniTuple(vector_type, result_count) if result_count > 1 else vector_type
        cases = formulas
        math: Any = elementary
        if isinstance(argument_types[0], FormulaType):
            cases = (argument_types[0].formula,)
            math = full_range

        def generate_code(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
            def convert_operand(numba_type: Any, value: Any) -> Any:
                if isinstance(numba_type, types.BaseNamedTuple):
                    fields = map(convert_operand, numba_type, unpack_tuple(builder, value))
                    return numba_type.instance_class(*fields)
                return convert_to_register(context, builder, value, numba_type, vector_type)

            arguments = unpack_tuple(builder, packed[0])
            if len(formulas) > 1:
                formula_id = arguments[0]
                operands = list(map(convert_operand, argument_types[1:], arguments[1:]))
            else:
                formula_id = I64(0)
                operands = list(map(convert_operand, argument_types, arguments))
            register = next(operand for operand in operands if isinstance(operand, Register))
            result_variable = allocate_variable(builder, context.get_value_type(return_type))
            for case in _emit_switch(builder, formula_id, len(cases)):
                result = cases[case](*operands, math)
                if result_count > 1:
                    # A formula may return a constant, such as the derivative 1.0.
                    values = [register.coerce(element).value for element in result]
                    builder.store(context.make_tuple(builder, return_type, values), result_variable)
                else:
                    builder.store(result.value, result_variable)
            return builder.load(result_variable)

        return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

    return cast(Callable[..., Any], intrinsic(resolve_types))


def _evaluate_stage(typing_context: Any, *argument_types: Any) -> Any:
    formula_type, _, workspace_type, *_ = argument_types

    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
        _, inputs, workspace, offset, column, parameters = unpack_tuple(builder, packed[0])
        input_offsets = context.make_array(argument_types[1])(context, builder, inputs).data
        operands = []
        for index, kind in enumerate(formula_type.input_kinds):
            input_offset = builder.load(builder.gep(input_offsets, [I64(index)]))
            if kind == "parameter":
                scalar = builder.load(builder.gep(parameters, [input_offset]))
                operands.append(Register.broadcast(builder, scalar))
            else:
                position = builder.add(input_offset, column if kind == "row" else offset)
                operands.append(Register.load(builder, builder.gep(workspace, [position])))
        (result,) = formula_type.formula(*operands, full_range)
        return result.value

    return_type = VectorType(workspace_type.dtype)
    return return_type(types.StarArgTuple.from_types(argument_types)), generate_code


# evaluate_stage(formula_id, inputs, workspace, offset, column, parameters) returns a vector of the
# formula of a `FormulaType`. Input i is a matrix at workspace[inputs[i] + offset], a value per
# row at workspace[inputs[i] + column], or the scalar parameters[inputs[i]].
evaluate_stage: Callable[..., Any] = intrinsic(_evaluate_stage)


def _call_compiled_kernel(typing_context: Any, *argument_types: Any) -> Any:
    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
        _emit_indirect_call(builder, unpack_tuple(builder, packed[0]))
        return context.get_dummy_value()

    return types.void(types.StarArgTuple.from_types(argument_types)), generate_code


# call_compiled_kernel(address, *arguments) calls a kernel from `compile_callback`.
call_compiled_kernel: Callable[..., None] = intrinsic(_call_compiled_kernel)


def _emit_indirect_call(builder: ir.IRBuilder, arguments: list[ir.Value]) -> None:
    """Call the function whose address is the first of its `arguments`."""
    signature = ir.FunctionType(VOID_POINTER, [argument.type for argument in arguments])
    builder.call(builder.inttoptr(arguments[0], signature.as_pointer()), arguments)


def specialize_per_formula[Function: Callable[..., Any]](
    formulas: Sized, *, accepts_address: bool = False
) -> Callable[[Function], Function]:
    """Compile the decorated kernel once per formula, to move the switch out of its loops.

    The kernel's first argument is an index into `formulas`, and it must return None.

    accepts_address: any other first argument is the address of a version of the kernel from
        `compile_callback`, which is called instead.
    """

    def emit_cases(builder: ir.IRBuilder, emit_call: CallEmitter, arguments: list[ir.Value]) -> Any:
        # Each case inlines the kernel with a constant index, so LLVM removes the other formulas.
        formula_id = arguments[0]
        for case in _emit_switch(builder, formula_id, len(formulas) + accepts_address):
            if case < len(formulas):
                emit_call([I64(case), *arguments[1:]])
            else:
                _emit_indirect_call(builder, arguments)
        return ir.Constant(VOID_POINTER, None)  # Numba's representation of None

    return lambda function: create_kernel(function, "alwaysinline", emit_cases)


def _emit_switch(builder: ir.IRBuilder, selector: ir.Value, case_count: int) -> Iterator[int]:
    """Yield each case's index while `builder` is positioned in that case's basic block.

    The last case also takes any `selector` that is out of range.
    """
    case_blocks = [builder.append_basic_block() for _ in range(case_count)]
    end_block = builder.append_basic_block()
    switch = builder.switch(selector, default=case_blocks[-1])
    for case, block in enumerate(case_blocks):
        switch.add_case(selector.type(case), block)
        builder.position_at_end(block)
        yield case
        builder.branch(end_block)
    builder.position_at_end(end_block)
