"""A SIMD vector type for Numba kernels.

Numba vectorises long loops, but it cannot keep a short array in registers. LLVM splits a vector
into the registers that the CPU has, so the kernels are portable. Vectors support `+ - * / < > ==`,
also with a scalar on either side, and the functions of this module, which can only be called from
compiled code. Except in `sum_lanes` and `is_any`, no lane affects another lane's value.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANE_COUNT = 16

type Lanes = Any
"""A value of `VectorType`."""

intrinsic: Callable[[Callable], Any] = extending.intrinsic


class VectorType(types.Type):
    """`lane_count` floats, or the booleans that result from a comparison."""

    def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _broadcast(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
    if isinstance(source, VectorType):
        return value
    scalar = context.cast(builder, value, source, target.dtype)
    vector = context.get_value_type(target)(None)
    zeros = ir.VectorType(ir.IntType(32), target.lane_count)(None)
    return builder.shuffle_vector(
        builder.insert_element(vector, scalar, ir.IntType(32)(0)), vector, zeros
    )


def _get_float_type(*operands: Any) -> Any:
    vector_types = (operand for operand in operands if isinstance(operand, VectorType))
    return next((item for item in vector_types if item.dtype != types.boolean), None)


def _define_binary(function: Callable, emit: Callable, is_comparison: bool = False) -> None:
    """Define `function` on two vectors, or on a vector and a scalar, which is broadcast."""

    @type_callable(function)
    def infer_type(context: Any) -> Callable:
        def get_result_type(left: Any, right: Any) -> Any:
            vector_type = _get_float_type(left, right)
            if vector_type and is_comparison:
                return VectorType(types.boolean, vector_type.lane_count)
            return vector_type

        return get_result_type

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _get_float_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, target) for pair in pairs))


def minimum(left: Lanes, right: Lanes) -> Lanes:
    """Return the smaller value of each lane, or `right` if either is NaN."""
    raise NotImplementedError


def maximum(left: Lanes, right: Lanes) -> Lanes:
    """Return the larger value of each lane, or `right` if either is NaN."""
    raise NotImplementedError


def _define_operators() -> None:
    for name, instruction in {
        "add": "fadd",
        "sub": "fsub",
        "mul": "fmul",
        "truediv": "fdiv",
    }.items():

        def emit(builder: Any, left: Any, right: Any, instruction: str = instruction) -> Any:
            return getattr(builder, instruction)(left, right, flags=["contract"])

        _define_binary(getattr(operator, name), emit)
        _define_binary(getattr(operator, f"i{name}"), emit)
    _define_binary(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
    _define_binary(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True)
    _define_binary(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), True)
    _define_binary(
        minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )
    _define_binary(
        maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


_define_operators()


def _get_pointer(
    context: Any, builder: Any, signature: Any, values: Any, vector_type: VectorType, step: int
) -> Any:
    """Return the address of `array.flat[index * step]`, from the first two arguments."""
    (array_type, index_type, *_), (array, index, *_) = signature.args, values
    array = context.make_array(array_type)(context, builder, array)
    index = context.cast(builder, index, index_type, types.intp)
    pointer = builder.gep(array.data, [builder.mul(index, index.type(step))])
    return builder.bitcast(pointer, context.get_value_type(vector_type).as_pointer())


def define_load(lane_count: int, step: int) -> Any:
    """Return a function `load(array, index)` for compiled code, which checks no bounds.

    It reads `lane_count` values of a contiguous array, from the flat index `index * step`.
    """

    @intrinsic
    def load(typing_context: Any, array: Any, index: Any) -> Any:
        vector_type = VectorType(array.dtype, lane_count)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _get_pointer(context, builder, signature, values, vector_type, step)
            return builder.load(pointer, align=4, typ=context.get_value_type(vector_type))

        return (vector_type(array, index), lower) if array.is_c_contig else None

    return load


def define_broadcast(lane_count: int) -> Any:
    """Return a function for compiled code that repeats a float in `lane_count` lanes."""

    @intrinsic
    def broadcast(typing_context: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _broadcast(context, builder, values[0], value, signature.return_type)

        return VectorType(value, lane_count)(value), lower

    return broadcast


load = define_load(LANE_COUNT, LANE_COUNT)
broadcast = define_broadcast(LANE_COUNT)


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Set row `index` of a contiguous M×lanes array to a vector, or `LANE_COUNT` equal scalars."""
    vector_type = _get_float_type(value) or VectorType(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = vector_type.lane_count
        pointer = _get_pointer(context, builder, signature, values, vector_type, step)
        builder.store(_broadcast(context, builder, values[2], value, vector_type), pointer, align=4)
        return context.get_dummy_value()

    return (types.none(array, index, value), lower) if vector_type.dtype == array.dtype else None


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select by `mask` between two vectors or scalars. Two scalars give `float64` lanes."""
    result_type = _get_float_type(if_true, if_false) or VectorType(types.float64, mask.lane_count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        options = (_broadcast(context, builder, *pair, result_type) for pair in pairs)
        return builder.select(values[0], *options)

    return result_type(mask, if_true, if_false), lower


@intrinsic
def is_any(typing_context: Any, mask: Any) -> Any:
    """Return whether a comparison holds in any lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(mask.lane_count)))

    return types.boolean(mask), lower


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes, which are added in the same order on every processor."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (total,), lanes = values, range(vector.lane_count)
        mask_type, distance = ir.VectorType(ir.IntType(32), len(lanes)), len(lanes)
        while distance := distance // 2:
            mask = mask_type([lane ^ distance for lane in lanes])
            total = builder.fadd(total, builder.shuffle_vector(total, total, mask))
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.dtype(vector), lower


def _fill(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * vector_type.count)


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Evaluate by Estrin's scheme, whose dependency chains are short. The constant comes first."""
    terms = [_fill(x.type, coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        terms = [
            builder.fadd(pair[0], builder.fmul(pair[1], x, flags=["contract"]), flags=["contract"])
            if len(pair) == 2
            else pair[0]
            for pair in batched(terms, 2, strict=False)
        ]
        x = builder.fmul(x, x)
    return terms[0]


def _define_unary(emit: Callable[[Any, Any], Any]) -> Any:
    """Turn `emit(builder, x)` into a function of one vector for compiled code."""

    def apply(typing_context: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, signature, values: emit(builder, *values)

    return intrinsic(apply)


def _call_llvm(name: str, builder: Any, x: Any, flags: tuple[str, ...] = ()) -> Any:
    name = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
    function_type = ir.FunctionType(x.type, [x.type])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, [x], fastmath=flags)


def _get_float_format(x: Any) -> tuple[Any, int, bool]:
    """Return the integer type of the same size, the mantissa's bit count, and if it is 64-bit."""
    is_double = isinstance(x.type.element, ir.DoubleType)
    bits_type = ir.VectorType(ir.IntType(64 if is_double else 32), x.type.count)
    return bits_type, 52 if is_double else 23, is_double


absolute = _define_unary(partial(_call_llvm, "fabs"))
sqrt = _define_unary(partial(_call_llvm, "sqrt"))


@_define_unary
def rsqrt(builder: Any, x: Any) -> Any:
    """Return 1 / √x for positive lanes, to a few units in the last place."""
    root = _call_llvm("sqrt", builder, x, ("fast",))
    return builder.fdiv(_fill(x.type, 1.0), root, flags=["fast"])


@_define_unary
def exp2(builder: Any, x: Any) -> Any:
    """Return 2ˣ, which must be a normal number.

    The relative error is below 1e-14 for `float64` lanes, and below 4e-7 for `float32`.
    """
    bits_type, shift, is_double = _get_float_format(x)
    # Adding this constant rounds x to an integer, which is left in the lowest bits.
    rounder = _fill(x.type, 1.5 * 2**shift)
    shifted = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(shifted, rounder))
    powers = range(12 if is_double else 7)
    taylor_series = [math.log(2) ** power / math.factorial(power) for power in powers]
    mantissa = builder.bitcast(_emit_polynomial(builder, fraction, taylor_series), bits_type)
    exponent = builder.shl(builder.bitcast(shifted, bits_type), _fill(bits_type, shift))
    return builder.bitcast(builder.add(mantissa, exponent), x.type)


@_define_unary
def log2(builder: Any, x: Any) -> Any:
    """Return log₂ x for positive, finite, normal lanes.

    Before the final rounding, the error is below 1e-13 for `float64`, and below 2e-7 for `float32`.
    """
    bits_type, bit_count, is_double = _get_float_format(x)
    floats, shift = x.type, _fill(bits_type, bit_count)
    one, root, integers = (
        builder.bitcast(_fill(floats, value), bits_type)
        for value in (1.0, math.sqrt(0.5), 2.0**bit_count)
    )
    # x = 2ᵉm with √½ ≤ m < √2, and log m = 2 artanh((m − 1) / (m + 1)).
    bits = builder.bitcast(x, bits_type)
    biased = builder.lshr(builder.add(bits, builder.sub(one, root)), shift)
    mantissa = builder.bitcast(
        builder.sub(builder.add(bits, one), builder.shl(biased, shift)), floats
    )
    exponent = builder.fsub(
        builder.bitcast(builder.or_(biased, integers), floats),
        _fill(floats, 2.0**bit_count + (1023 if is_double else 127)),
    )
    ratio = builder.fdiv(
        builder.fsub(mantissa, _fill(floats, 1.0)), builder.fadd(mantissa, _fill(floats, 1.0))
    )
    taylor_series = [2 / math.log(2) / power for power in range(1, 16 if is_double else 8, 2)]
    series = _emit_polynomial(builder, builder.fmul(ratio, ratio), taylor_series)
    return builder.fadd(exponent, builder.fmul(ratio, series))
