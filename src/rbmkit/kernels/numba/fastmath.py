"""Float32 exp and log as plain arithmetic, which vectorises where calls into libm do not."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rbmkit.kernels.numba.jit import scalar

f32 = np.float32
_LN2_HIGH = f32(0.693359375)  # Nine significant bits, so that n * _LN2_HIGH is exact.
_LN2_LOW = f32(math.log(2) - 0.693359375)
_LOG2_E = f32(1 / math.log(2))
_SQRT_HALF_BITS = 0x3F3504F3


def _bit_cast(source: Any, target: Any, llvm_target: Any) -> Any:
    def typer(_context: Any, _value: Any) -> Any:
        def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], llvm_target)

        return target(source), codegen

    return intrinsic(typer)


_float_from_bits = _bit_cast(types.int32, types.float32, ir.FloatType())
_bits_from_float = _bit_cast(types.float32, types.int32, ir.IntType(32))


@scalar
def exp(x: Any) -> Any:
    """e^x to about one rounding error. It is 0 below -87 and stops growing at 88; NaN stays."""
    clamped = f32(-87.0) if x < f32(-87.0) else (f32(88.0) if x > f32(88.0) else x)
    n = np.rint(clamped * _LOG2_E)
    r = (clamped - n * _LN2_HIGH) - n * _LN2_LOW
    series = f32(1 / 720) + r * f32(1 / 5040)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * series)
    series = f32(1.0) + r * (f32(1.0) + r * (f32(0.5) + r * (f32(1 / 6) + r * series)))
    power_of_two = _float_from_bits(np.int32((np.int32(n) + 127) << 23))
    return f32(0.0) if x < f32(-87.0) else series * power_of_two


@scalar
def _log_ratio(s: Any) -> Any:
    """log((1 + s) / (1 - s)) for |s| up to 1/3."""
    t = s * s
    series = f32(2 / 9) + t * (f32(2 / 11) + t * f32(2 / 13))
    return s * (f32(2.0) + t * (f32(2 / 3) + t * (f32(2 / 5) + t * (f32(2 / 7) + t * series))))


@scalar
def log(x: Any) -> Any:
    """The logarithm of a positive, finite, normal number."""
    bits = _bits_from_float(x)
    exponent = np.int32((bits - _SQRT_HALF_BITS) >> 23)
    mantissa = _float_from_bits(np.int32(bits - (exponent << 23)))
    ratio = _log_ratio((mantissa - f32(1.0)) / (mantissa + f32(1.0)))
    return f32(exponent) * _LN2_HIGH + (ratio + f32(exponent) * _LN2_LOW)


@scalar
def sigmoid(x: Any) -> Any:
    """1 / (1 + e^-x), and exactly 0 far below zero, where denormals would be slow."""
    return f32(0.0) if x < f32(-60.0) else f32(1.0) / (f32(1.0) + exp(-x))


@scalar
def softplus(x: Any) -> Any:
    """log(1 + e^x)."""
    small = exp(-abs(x))
    return (x if x > f32(0.0) else f32(0.0)) + _log_ratio(small / (f32(2.0) + small))
