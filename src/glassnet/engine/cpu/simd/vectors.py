"""Vectors and pointers as values inside kernels.

`load` and `store` do not check bounds. Workspaces are padded to whole vectors, and the end of a
caller's array is read with `load_masked`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import VOID_POINTER, unpack_tuple
from glassnet.engine.cpu.simd.register import (
    I32,
    I64,
    Register,
    emit_broadcast,
    emit_call,
    emit_shuffle,
    get_register_type,
    get_vector_type,
)

type Pointer = Any  # indexed like an array; `pointer + n` advances it by n elements


class VectorType(types.Type):
    """The Numba type of a vector. It supports + - * /, also with scalars, which take its dtype."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, vector_type: VectorType) -> None:
        float_type = model_manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(model_manager, vector_type, get_vector_type(float_type))


def instruction(returns: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated `emit(builder, *arguments)` callable in kernels, without `builder`.

    Integer arguments are cast to int64, and floats to the dtype of the first argument.

    returns: the Numba return type, or a function that derives it from the first argument's type.
    """

    def create_intrinsic(emit: Callable[..., Any]) -> Callable[..., Any]:
        def resolve_types(typing_context: Any, *argument_types: Any) -> Any:
            argument_types = tuple(types.unliteral(numba_type) for numba_type in argument_types)
            first_type = argument_types[0]

            def generate_code(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
                arguments = unpack_tuple(builder, packed[0])
                for i, numba_type in enumerate(argument_types):
                    if isinstance(numba_type, types.Integer | types.Float):
                        is_integer = isinstance(numba_type, types.Integer)
                        cast_type = types.int64 if is_integer else first_type.dtype
                        arguments[i] = context.cast(builder, arguments[i], numba_type, cast_type)
                result = emit(builder, *arguments)
                return context.get_dummy_value() if result is None else result

            return_type = returns if isinstance(returns, types.Type) else returns(first_type)
            return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

        resolve_types.__name__ = emit.__name__
        resolve_types.__doc__ = emit.__doc__
        kernel_function: Callable[..., Any] = intrinsic(resolve_types)
        return kernel_function

    return create_intrinsic


def _infer_vector_type(pointer_type: Any) -> VectorType:
    return VectorType(pointer_type.dtype)


@instruction(returns=types.int64)
def get_vector_width(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Return the number of lanes in a vector of the pointer's dtype, a compile-time constant."""
    return I64(get_vector_type(pointer.type.pointee).count)


@instruction(returns=types.int64)
def get_register_width(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Return the number of lanes in one hardware register, which is half a vector."""
    return I64(get_register_type(pointer.type.pointee).count)


@instruction(returns=_infer_vector_type)
def load(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Load the vector at `pointer`."""
    return Register.load(builder, pointer).value


@instruction(returns=_infer_vector_type)
def load_masked(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value) -> ir.Value:
    """Load the first `count` lanes and zero the others, whose memory is not accessed."""
    zeros = Register.broadcast(builder, pointer.type.pointee(0))
    mask = _emit_lane_mask(builder, count, zeros.vector_type.count)
    name = f"llvm.masked.load.{zeros.type_suffix}.p0"
    alignment = I32(4)
    return emit_call(builder, name, zeros.vector_type, pointer, alignment, mask, zeros.value)


@instruction(returns=_infer_vector_type)
def load_bytes(builder: ir.IRBuilder, pointer: ir.Value, source: ir.Value) -> ir.Value:
    """Load one int8 per lane from `source`, as a vector. `pointer` only supplies the dtype."""
    vector_type = get_vector_type(pointer.type.pointee)
    bytes_type = ir.VectorType(source.type.pointee, vector_type.count)
    values = builder.load(builder.bitcast(source, bytes_type.as_pointer()), align=1)
    return builder.sitofp(values, vector_type)


@instruction(returns=lambda vector_type: vector_type)
def mask_lanes(builder: ir.IRBuilder, vector: ir.Value, count: ir.Value) -> ir.Value:
    """Keep the first `count` lanes and zero the others."""
    mask = _emit_lane_mask(builder, count, vector.type.count)
    return builder.select(mask, vector, ir.Constant(vector.type, None))


def _emit_lane_mask(builder: ir.IRBuilder, count: ir.Value, lane_count: int) -> ir.Value:
    lane_indices = ir.Constant(ir.VectorType(I32, lane_count), list(range(lane_count)))
    limit = emit_broadcast(builder, builder.trunc(count, I32), lane_count)
    return builder.icmp_signed("<", lane_indices, limit)


@instruction(returns=_infer_vector_type)
def broadcast(builder: ir.IRBuilder, pointer: ir.Value, scalar: ir.Value) -> ir.Value:
    """Return a vector with `scalar` in every lane. `pointer` only supplies the dtype."""
    return Register.broadcast(builder, scalar).value


@instruction(returns=types.void)
def store(builder: ir.IRBuilder, pointer: ir.Value, vector: ir.Value) -> None:
    """Store `vector` at `pointer`."""
    Register(builder, vector).store(pointer)


@instruction(returns=lambda vector_type: vector_type.dtype)
def sum_lanes(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Return the sum of a vector's lanes, added pairwise."""
    while half := vector.type.count // 2:
        lower_half = emit_shuffle(builder, vector, vector, list(range(half)))
        upper_half = emit_shuffle(builder, vector, vector, list(range(half, 2 * half)))
        vector = builder.fadd(lower_half, upper_half)
    return builder.extract_element(vector, I32(0))


@instruction(returns=types.void)
def accumulate_float64(builder: ir.IRBuilder, sums: ir.Value, vector: ir.Value) -> None:
    """Add lane i of `vector` to `sums[i]`, which is a float64."""
    widened = Register(builder, vector).astype(ir.DoubleType())
    new_sums = Register.load(builder, sums, widened.vector_type) + widened
    new_sums.store(sums)


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value, for_write: bool = False) -> None:
    """Request the cache line at `pointer`, which need not be a valid address."""
    address = builder.bitcast(pointer, VOID_POINTER)
    access = I32(int(for_write))
    locality = I32(3)  # keep it in every cache level
    cache_type = I32(1)  # data, not instructions
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, access, locality, cache_type)


@instruction(returns=types.void)
def prefetch_for_read(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Request the cache line at `pointer` for reading."""
    emit_prefetch(builder, pointer)


@instruction(returns=types.void)
def prefetch_for_write(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Request the cache line at `pointer` for writing."""
    emit_prefetch(builder, pointer, for_write=True)


@instruction(returns=types.int64)
def get_address(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Return the pointer's address as an integer."""
    return builder.ptrtoint(pointer, I64)


@instruction(returns=types.CPointer(types.int64))
def as_int64_pointer(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Reinterpret the memory at `pointer` as int64."""
    return builder.bitcast(pointer, I64.as_pointer())


@instruction(returns=types.CPointer(types.float64))
def as_float64_pointer(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Reinterpret the memory at `pointer` as float64."""
    return builder.bitcast(pointer, ir.DoubleType().as_pointer())


@instruction(returns=lambda pointer_type: pointer_type)
def align_to_cache_line(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Round `pointer` up to a cache line boundary."""
    address = builder.add(builder.ptrtoint(pointer, I64), I64(host.CACHE_LINE_BYTES - 1))
    return builder.inttoptr(builder.and_(address, I64(-host.CACHE_LINE_BYTES)), pointer.type)


def _convert_arrays_to_pointers(typing_context: Any, tuple_type: Any) -> Any:
    def convert_type(numba_type: Any) -> Any:
        if isinstance(numba_type, types.BaseNamedTuple):
            field_types = [convert_type(field_type) for field_type in numba_type]
            return types.BaseTuple.from_types(field_types, numba_type.instance_class)
        if isinstance(numba_type, types.Array) and isinstance(numba_type.dtype, types.Number):
            assert numba_type.layout == "C", "kernels take C-contiguous arrays"
            return types.CPointer(numba_type.dtype)
        return numba_type

    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> Any:
        def convert_value(numba_type: Any, value: Any) -> Any:
            if isinstance(numba_type, types.BaseNamedTuple):
                fields = list(map(convert_value, numba_type, unpack_tuple(builder, value)))
                return context.make_tuple(builder, convert_type(numba_type), fields)
            if convert_type(numba_type) == numba_type:
                return value
            return context.make_array(numba_type)(context, builder, value).data

        return convert_value(tuple_type, arguments[0])

    return convert_type(tuple_type)(tuple_type), generate_code


# Replaces each numeric array in a nested named tuple with a pointer, which is much cheaper to pass.
convert_arrays_to_pointers: Callable[[Any], Any] = intrinsic(_convert_arrays_to_pointers)


def convert_to_register(
    context: Any, builder: ir.IRBuilder, value: ir.Value, value_type: Any, vector_type: VectorType
) -> Register:
    """Wrap a vector in a `Register`, or cast a scalar and broadcast it to `vector_type`."""
    if value_type == vector_type:
        return Register(builder, value)
    return Register.broadcast(builder, context.cast(builder, value, value_type, vector_type.dtype))


def _register_operator(python_operator: Any, operation: Any) -> None:
    """Implement `python_operator` in kernels as `operation`, for vectors and for pointer + int."""

    def infer_result_type(left_type: Any, right_type: Any) -> Any:
        if isinstance(left_type, types.CPointer) and operation is operator.add:
            return left_type
        if isinstance(left_type, VectorType):
            return left_type
        return right_type if isinstance(right_type, VectorType) else None

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> Any:
        result_type = signature.return_type
        if isinstance(result_type, types.CPointer):
            return builder.gep(operands[0], [operands[1]])
        left, right = (
            convert_to_register(context, builder, value, value_type, result_type)
            for value, value_type in zip(operands, signature.args, strict=True)
        )
        return operation(left, right).value

    type_callable(python_operator)(lambda context: infer_result_type)
    lower_builtin(python_operator, types.CPointer, types.Integer)(generate_code)
    lower_builtin(python_operator, VectorType, VectorType)(generate_code)
    lower_builtin(python_operator, VectorType, types.Number)(generate_code)
    lower_builtin(python_operator, types.Number, VectorType)(generate_code)


for _operator, _in_place_operator in (
    (operator.add, operator.iadd),
    (operator.sub, operator.isub),
    (operator.mul, operator.imul),
    (operator.truediv, operator.itruediv),
):
    _register_operator(_operator, operation=_operator)
    _register_operator(_in_place_operator, operation=_operator)
