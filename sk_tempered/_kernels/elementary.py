"""Elementary functions without branches or libm calls, so that loops vectorise."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sk_tempered._kernels.jit import inline

_LOG2_E = 1.0 / math.log(2.0)
_LN2 = math.log(2.0)
_EXP_SERIES = tuple(1.0 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(1.0 / k for k in range(29, 0, -2))


@intrinsic
def _float_from_bits(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


@intrinsic
def polynomial(_context: Any, coefficients: Any, _x: Any) -> Any:
    """Evaluate a tuple of coefficients at x by Horner's rule, highest power first.

    The steps are written out here: LLVM leaves a long loop rolled, and then can't
    vectorise the loop around it.
    """

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value, *rest = (
            builder.extract_value(args[0], k) for k in range(len(coefficients))
        )
        for coefficient in rest:
            product = builder.fmul(value, args[1], flags=["contract"])
            value = builder.fadd(product, coefficient, flags=["contract"])
        return value

    return types.float64(coefficients, types.float64), generate


@inline
def exp_negative(x: float) -> float:
    """Return ``exp(-x)`` for ``x >= 0``, to a relative 1e-13 and at least 1e-304."""
    x = 700.0 if x > 700.0 else x  # in this order, NaN passes through
    twos = np.floor(x * _LOG2_E + 0.5)
    scale = _float_from_bits((1023 - np.int64(np.int32(twos))) << 52)
    return scale * polynomial(_EXP_SERIES, twos * _LN2 - x)


@inline
def log1p_unit(x: float) -> float:
    """Return ``log(1 + x)`` for ``0 <= x <= 1``, as ``2 atanh(x / (2 + x))``."""
    ratio = x / (2.0 + x)
    return 2.0 * ratio * polynomial(_ATANH_SERIES, ratio * ratio)


@inline
def sigmoid(x: float) -> float:
    """Return ``1 / (1 + exp(-x))``."""
    tail = exp_negative(abs(x))
    return (1.0 if x >= 0.0 else tail) / (1.0 + tail)


@inline
def softplus(x: float) -> float:
    """Return ``log(1 + exp(x))``."""
    return (x if x > 0.0 else 0.0) + log1p_unit(exp_negative(abs(x)))
