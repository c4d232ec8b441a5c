"""The primitives of `nn/formula.py` on registers, for any argument.

The functions of `elementary.py` assume the ranges that the inlined formulas stay within. Any other
formula is compiled with these, which reduce angles and return infinities and NaN as NumPy does.
"""

import math

from llvmlite import ir

from glassnet.engine.cpu.simd import elementary
from glassnet.engine.cpu.simd.elementary import exp, sqrt, tanh, where
from glassnet.engine.cpu.simd.register import Register

__all__ = [
    "cos", "equal", "exp", "expm1", "log", "log1p", "logaddexp", "sin", "sqrt", "tanh", "where",
]  # fmt: skip

# 2π as a sum. The leading terms have so few significant bits that their multiples are exact.
_TWO_PI_TERMS = (6.28125, 0.0019350051879882812, 3.019915981956753e-07)


def equal(a: Register | float, b: Register | float) -> Register:
    """a == b, of which one may be a constant."""
    a, b = _coerce_pair(a, b)
    return a.equals(b)


def sin(angle: Register) -> Register:
    """sin(angle). The absolute error grows with the angle beyond about 10¹²."""
    return elementary.sin(_reduce_angle(angle))


def cos(angle: Register) -> Register:
    """cos(angle), as accurate as `sin`."""
    return elementary.cos(_reduce_angle(angle))


def expm1(x: Register) -> Register:
    """exp(x) - 1."""
    power_of_two, expm1_remainder = elementary.split_exp(x)
    near_zero = power_of_two * expm1_remainder + (power_of_two - 1)
    return where(x > 40, power_of_two * (1 + expm1_remainder), near_zero)  # avoids ∞ - ∞


def log(x: Register) -> Register:
    """log(x)."""
    # The scaling keeps 2⁻ⁿ a normal float for the largest x.
    is_large = x > 2.0**64
    result = elementary.log(where(is_large, x * (1 / 16), x)) + where(is_large, math.log(16), 0.0)
    return _apply_log_limits(x, result)


def log1p(x: Register) -> Register:
    """log(1 + x)."""
    is_large = x > 2.0**64  # 1 + x rounds to x, and the scaling is as in `log`
    result = elementary.log1p(where(is_large, x * (1 / 16), x)) + where(is_large, math.log(16), 0.0)
    return _apply_log_limits(1 + x, result)


def logaddexp(a: Register | float, b: Register | float) -> Register:
    """log(exp(a) + exp(b)), of which one may be a constant."""
    a, b = _coerce_pair(a, b)
    return where(a.equals(b), a + math.log(2), elementary.logaddexp(a, b))  # avoids ∞ - ∞


def _reduce_angle(angle: Register) -> Register:
    """Subtract the nearest multiple of 2π, in float64."""
    remainder = angle.astype(ir.DoubleType())
    turns = elementary.rint(remainder * (1 / (2 * math.pi)))
    for term in _TWO_PI_TERMS:
        remainder = remainder - turns * term
    remainder = remainder.astype(angle.vector_type.element)
    # Rounding errors exceed π for a huge angle, and the series must not be evaluated out there.
    return where(abs(remainder) > 4, 0 * angle, remainder)


def _apply_log_limits(x: Register, log_x: Register) -> Register:
    """Replace `log_x` where x is not a positive finite number."""
    limit = where(x.equals(0.0), -math.inf, math.nan)
    return where(x > 0, where(x < math.inf, log_x, x), limit)


def _coerce_pair(a: Register | float, b: Register | float) -> tuple[Register, Register]:
    register = a if isinstance(a, Register) else b
    assert isinstance(register, Register)
    return register.coerce(a), register.coerce(b)
