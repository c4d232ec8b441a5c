"""SIMD values at compile time: Python arithmetic on a `Register` emits the matching instruction."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import declare_function

I32 = ir.IntType(32)
I64 = ir.IntType(64)


def get_bit_width(float_type: ir.Type) -> int:
    """Return 32 for LLVM's float, and 64 for its double."""
    return 32 if float_type == ir.FloatType() else 64


def get_register_type(float_type: ir.Type) -> ir.VectorType:
    """Return the LLVM type of one hardware register of `float_type`."""
    return ir.VectorType(float_type, host.REGISTER_BYTES * 8 // get_bit_width(float_type))


def get_vector_type(float_type: ir.Type) -> ir.VectorType:
    """Return the LLVM type of a vector of `float_type`, which spans two hardware registers."""
    return ir.VectorType(float_type, host.VECTOR_BYTES * 8 // get_bit_width(float_type))


def emit_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call to the LLVM intrinsic or C function `name`."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(declare_function(builder, name, signature), arguments)


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, indices: list[int]) -> ir.Value:
    """Emit a vector of the lanes at `indices` in the concatenation of `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Emit a vector with `scalar` in each of its lanes."""
    zeros = ir.Constant(ir.VectorType(scalar.type, lane_count), None)
    first_lane = builder.insert_element(zeros, scalar, I32(0))
    return emit_shuffle(builder, first_lane, zeros, [0] * lane_count)


type _BinaryOperator = Callable[["Register", Any], "Register"]


def _create_arithmetic_operator(opcode: str, reflected: bool = False) -> _BinaryOperator:
    def emit_operation(self: "Register", other: Any) -> "Register":
        operands = [self.value, self.coerce(other).value]
        if reflected:
            operands.reverse()
        # "contract" lets LLVM fuse a·b + c into one instruction. No other fast-math flag is set.
        return self.with_value(getattr(self.builder, opcode)(*operands, flags=["contract"]))

    return emit_operation


def _create_comparison_operator(symbol: str) -> _BinaryOperator:
    def emit_comparison(self: "Register", other: Any) -> "Register":
        mask = self.builder.fcmp_ordered(symbol, self.value, self.coerce(other).value)
        return self.with_value(mask)

    return emit_comparison


class Register:
    """An LLVM vector of floats, or the mask that results from comparing two of them.

    vector_type: the float vector type; for a mask, that of the compared operands.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, vector_type: ir.Type = None) -> None:
        self.builder = builder
        self.value = value
        self.vector_type = vector_type or value.type

    @classmethod
    def load(
        cls, builder: ir.IRBuilder, pointer: ir.Value, vector_type: ir.Type = None
    ) -> "Register":
        """Emit an unaligned load. `vector_type` defaults to a vector of the pointer's floats."""
        vector_type = vector_type or get_vector_type(pointer.type.pointee)
        vector_pointer = builder.bitcast(pointer, vector_type.as_pointer())
        return cls(builder, builder.load(vector_pointer, align=4))

    @classmethod
    def broadcast(
        cls, builder: ir.IRBuilder, scalar: ir.Value, vector_type: ir.Type = None
    ) -> "Register":
        """Emit `scalar` in every lane. `vector_type` defaults to a vector of its type."""
        vector_type = vector_type or get_vector_type(scalar.type)
        return cls(builder, emit_broadcast(builder, scalar, vector_type.count))

    def store(self, pointer: ir.Value) -> None:
        """Emit an unaligned store."""
        vector_pointer = self.builder.bitcast(pointer, self.vector_type.as_pointer())
        self.builder.store(self.value, vector_pointer, align=4)

    @property
    def bit_width(self) -> int:
        """The number of bits per lane."""
        return get_bit_width(self.vector_type.element)

    @property
    def type_suffix(self) -> str:
        """This type in the names of LLVM intrinsics, such as "v16f32"."""
        return f"v{self.vector_type.count}f{self.bit_width}"

    def with_value(self, value: ir.Value) -> "Register":
        """Wrap `value` with this register's builder and vector type."""
        return Register(self.builder, value, self.vector_type)

    def coerce(self, other: "Register | float") -> "Register":
        """Convert a constant to this register's type, so that float32 is never promoted."""
        if isinstance(other, Register):
            return other
        lanes = [float(other)] * self.vector_type.count
        return self.with_value(ir.Constant(self.vector_type, lanes))

    def astype(self, float_type: ir.Type) -> "Register":
        """Convert each lane to `float_type`."""
        vector_type = ir.VectorType(float_type, self.vector_type.count)
        is_wider = get_bit_width(float_type) > self.bit_width
        convert = self.builder.fpext if is_wider else self.builder.fptrunc  # a no-op if equal
        return Register(self.builder, convert(self.value, vector_type))

    def call_intrinsic(self, name: str, *others: "Register") -> "Register":
        """Emit the elementwise LLVM intrinsic `name`, with this register as its first operand."""
        operands = [register.value for register in (self, *others)]
        full_name = f"llvm.{name}.{self.type_suffix}"
        return self.with_value(emit_call(self.builder, full_name, self.vector_type, *operands))

    __add__ = _create_arithmetic_operator("fadd")
    __sub__ = _create_arithmetic_operator("fsub")
    __mul__ = _create_arithmetic_operator("fmul")
    __truediv__ = _create_arithmetic_operator("fdiv")
    __radd__ = _create_arithmetic_operator("fadd", reflected=True)
    __rsub__ = _create_arithmetic_operator("fsub", reflected=True)
    __rmul__ = _create_arithmetic_operator("fmul", reflected=True)
    __rtruediv__ = _create_arithmetic_operator("fdiv", reflected=True)
    __lt__ = _create_comparison_operator("<")
    __gt__ = _create_comparison_operator(">")
    __le__ = _create_comparison_operator("<=")
    __ge__ = _create_comparison_operator(">=")
    equals = _create_comparison_operator("==")

    def __neg__(self) -> "Register":
        return self.with_value(self.builder.fneg(self.value))

    def __abs__(self) -> "Register":
        return self.call_intrinsic("fabs")
