"""Elementary functions on registers: the `math` that inlined formulas are compiled with.

Each function reduces its argument to a small range, exp and log by manipulating the exponent bits,
and then evaluates a short power series.
"""

import math
from typing import NamedTuple

from llvmlite import ir

from glassnet.engine.cpu.simd.register import I32, Register


class _FloatFormat(NamedTuple):
    """An IEEE 754 format. Each series ends where the next term is below the rounding error."""

    fraction_bits: int
    exponent_bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int


_FLOAT_FORMATS = {
    32: _FloatFormat(fraction_bits=23, exponent_bias=127, exp_terms=7, log_terms=5, sin_terms=6),
    64: _FloatFormat(
        fraction_bits=52, exponent_bias=1023, exp_terms=13, log_terms=11, sin_terms=11
    ),
}

# ln 2 as a sum. The first term has so few significant bits that n · _LN2_HIGH is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


def where(condition: Register, if_true: Register | float, if_false: Register | float) -> Register:
    """Select per lane. Both alternatives are always computed."""
    true_value = condition.coerce(if_true).value
    false_value = condition.coerce(if_false).value
    return condition.with_value(condition.builder.select(condition.value, true_value, false_value))


def sqrt(x: Register) -> Register:
    """The square root, as one instruction."""
    return x.call_intrinsic("sqrt")


def rint(x: Register) -> Register:
    """Round to the nearest integer, with ties to even."""
    return x.call_intrinsic("roundeven")


def sin(angle: Register) -> Register:
    """sin(angle) for -π <= angle <= π. The symmetry about ±π/2 halves that range."""
    magnitude = abs(angle)
    reduced = where(magnitude > math.pi / 2, math.pi - magnitude, magnitude)
    return _evaluate_sin_series(reduced * angle.coerce(1).call_intrinsic("copysign", angle))


def cos(angle: Register) -> Register:
    """cos(angle) for -π <= angle <= π."""
    return _evaluate_sin_series(math.pi / 2 - abs(angle))


def exp(x: Register) -> Register:
    """exp(x) = 2ⁿ·exp(r), where r = x - n·log(2) is small."""
    power_of_two, expm1_remainder = split_exp(x)
    return power_of_two * (1 + expm1_remainder)


def expm1(x: Register) -> Register:
    """exp(x) - 1. It saturates at a finite value, so that `tanh` never divides ∞ by ∞."""
    limit = 80 if x.bit_width == 32 else 700
    power_of_two, expm1_remainder = split_exp(where(x > limit, limit, x))
    return power_of_two * expm1_remainder + (power_of_two - 1)


def tanh(x: Register) -> Register:
    """tanh(x) = expm1(2x) / (expm1(2x) + 2), which stays accurate near 0."""
    numerator = expm1(x + x)
    return numerator / (numerator + 2)


def log(x: Register) -> Register:
    """log(x) = n·log(2) + log(m), for a positive normal x = 2ⁿ·m whose 2⁻ⁿ is normal too."""
    n, scale = split_exponent(x)
    return combine_log(n, x * scale - 1)


def log1p(x: Register) -> Register:
    """log(1 + x) for finite x >= -1. At -1 it returns the log of the smallest float."""
    n, scale = split_exponent(1 + x)
    # m - 1 is computed from x itself, which keeps the digits that 1 + x rounds away.
    m_minus_one = x * scale + (scale - 1)
    return combine_log(n, where(x > -1, m_minus_one, 0 * x))


def split_exponent(x: Register) -> tuple[Register, Register]:
    """Return (n, 2⁻ⁿ) for x = 2ⁿ·m, with m between √½ and √2."""
    float_format = _FLOAT_FORMATS[x.bit_width]
    builder = x.builder
    fraction_bits = _create_integer_vector(x, float_format.fraction_bits)
    biased_exponent = builder.lshr(_bitcast_to_integer(x * math.sqrt(2)), fraction_bits)
    # Convert it to a float: the lowest fraction bit of `magic` has the value 1.
    magic = 2.0**float_format.fraction_bits
    shifted_bits = builder.or_(biased_exponent, _bitcast_to_integer(x.coerce(magic)))
    n = _bitcast_to_float(x, shifted_bits) - (magic + float_format.exponent_bias)

    twice_bias = _create_integer_vector(x, 2 * float_format.exponent_bias)
    negated_exponent = builder.sub(twice_bias, biased_exponent)
    return n, _bitcast_to_float(x, builder.shl(negated_exponent, fraction_bits))


def combine_log(n: Register, m_minus_one: Register) -> Register:
    """log(2ⁿ·m), for m between √½ and √2."""
    term_count = _FLOAT_FORMATS[n.bit_width].log_terms
    return n * math.log(2) + _evaluate_log1p_series(m_minus_one, term_count)


def logaddexp(a: Register, b: Register | float) -> Register:
    """log(exp(a) + exp(b)), without overflow."""
    ratio = exp(-abs(a - b))  # at most 1, so its log1p needs more terms but no range reduction
    term_count = _FLOAT_FORMATS[a.bit_width].log_terms * 3 // 2
    return where(a > b, a, b) + _evaluate_log1p_series(ratio, term_count)


def hash_to_uniform(key: Register, counter: Register) -> Register:
    """Hash two integers below 2²⁴, held as floats, to a uniform value in [0, 1)."""
    builder = key.builder
    int32_type = ir.VectorType(I32, key.vector_type.count)

    def create_constant(value: int) -> ir.Constant:
        return ir.Constant(int32_type, [value] * int32_type.count)

    offset = builder.mul(builder.fptosi(counter.value, int32_type), create_constant(0x9E3779B9))
    state = builder.add(builder.fptosi(key.value, int32_type), offset)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finalizer
        state = builder.xor(state, builder.lshr(state, create_constant(shift)))
        state = builder.mul(state, create_constant(multiplier))
    top_24_bits = builder.lshr(state, create_constant(8))
    return key.with_value(builder.sitofp(top_24_bits, key.vector_type)) * 2.0**-24


def split_exp(x: Register) -> tuple[Register, Register]:
    """Return (2ⁿ, eʳ - 1) for x = n·ln 2 + r. If x is out of range, 2ⁿ is zero or infinite."""
    float_format = _FLOAT_FORMATS[x.bit_width]
    min_x = -float_format.exponent_bias * math.log(2)
    max_x = (float_format.exponent_bias + 1) * math.log(2)
    x = where(x < min_x, min_x, x)
    x = where(x > max_x, max_x, x)
    # Adding `magic` rounds to an integer, and leaves n + exponent_bias in the lowest bits.
    magic = 1.5 * 2.0**float_format.fraction_bits + float_format.exponent_bias
    rounded = x * (1 / math.log(2)) + magic
    n = rounded - magic
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    fraction_bits = _create_integer_vector(x, float_format.fraction_bits)
    power_of_two = _bitcast_to_float(x, x.builder.shl(_bitcast_to_integer(rounded), fraction_bits))
    coefficients = [1 / math.factorial(k + 1) for k in range(float_format.exp_terms)]
    return power_of_two, r * _evaluate_polynomial(r, coefficients)


def _evaluate_sin_series(x: Register) -> Register:
    """sin(x) = x - x³/3! + x⁵/5! - …, for |x| <= π/2."""
    term_count = _FLOAT_FORMATS[x.bit_width].sin_terms
    coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(term_count)]
    return x * _evaluate_polynomial(x * x, coefficients)


def _evaluate_log1p_series(x: Register, term_count: int) -> Register:
    """log(1 + x) = 2·(s + s³/3 + s⁵/5 + …), where s = x / (x + 2)."""
    s = x / (x + 2)
    return s * _evaluate_polynomial(s * s, [2 / (2 * k + 1) for k in range(term_count)])


def _evaluate_polynomial(x: Register, coefficients: list[float]) -> Register:
    """Σ cₖ·xᵏ. The odd and even terms are independent chains, which halves the latency."""
    x_squared = x * x

    def evaluate_horner(terms: list[float]) -> Register:
        result = x.coerce(terms[-1])
        for term in reversed(terms[:-1]):
            result = result * x_squared + term
        return result

    return evaluate_horner(coefficients[1::2]) * x + evaluate_horner(coefficients[::2])


def _create_integer_vector(like: Register, value: int) -> ir.Constant:
    """Return `value` in every lane, with the lane count and bit width of `like`."""
    lane_count = like.vector_type.count
    return ir.Constant(ir.VectorType(ir.IntType(like.bit_width), lane_count), [value] * lane_count)


def _bitcast_to_integer(x: Register) -> ir.Value:
    return x.builder.bitcast(x.value, _create_integer_vector(x, 0).type)


def _bitcast_to_float(like: Register, bits: ir.Value) -> Register:
    return like.with_value(like.builder.bitcast(bits, like.vector_type))
