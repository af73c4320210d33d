"""A Numba type for 64 floats held in vector registers.

Numba vectorises loops over memory but cannot keep a row of sums in registers across a loop.
LLVM splits this type into whatever vectors the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64
BLOCK = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


def _zeros(_context: Any) -> Any:
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


def _load(_context: Any, array: Any, offset: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, types.intp), codegen


def _store(_context: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, _lanes), codegen


def _add_scaled(_context: Any, total: Any, factor: Any, lanes: Any) -> Any:
    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = ir.Constant(ir.IntType(32), 0)
        single = builder.insert_element(ir.Constant(_VECTOR, None), arguments[1], first)
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        factors = builder.shuffle_vector(single, single, everywhere)
        return builder.call(multiply_add, [factors, arguments[2], arguments[0]])

    return _lanes(_lanes, types.float32, _lanes), codegen


def _nonzero_mask(_context: Any, lanes: Any) -> Any:
    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", arguments[0], ir.Constant(_VECTOR, None))
        return builder.bitcast(flags, ir.IntType(LANES))

    return types.uint64(_lanes), codegen


def _transpose_block(
    _context: Any, source: Any, offset: Any, stride: Any, target: Any, target_offset: Any
) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_type = ir.VectorType(ir.FloatType(), BLOCK)

        def row_address(which: int, step: Any, row: int) -> Any:
            array = context.make_array(signature.args[which])(context, builder, arguments[which])
            at = builder.add(arguments[which + 1], builder.mul(step, step.type(row)))
            return builder.bitcast(builder.gep(array.data, [at]), row_type.as_pointer())

        def interleave(a: Any, b: Any, start: int) -> Any:
            picks = [start + j // 2 + j % 2 * BLOCK for j in range(BLOCK)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), BLOCK)(picks))

        rows = [builder.load(row_address(0, arguments[2], i), align=4) for i in range(BLOCK)]
        half = BLOCK // 2
        for _ in range(BLOCK.bit_length() - 1):  # log2(BLOCK) perfect shuffles transpose a square.
            rows = [interleave(rows[i], rows[i + half], s) for i in range(half) for s in (0, half)]
        for i, row in enumerate(rows):
            builder.store(row, row_address(3, arguments[2].type(LANES), i), align=4)

    return types.none(source, types.intp, types.intp, target, types.intp), codegen


zeros = intrinsic(_zeros)
load = intrinsic(_load)  # load(array, offset): the 64 floats from that flat offset on
store = intrinsic(_store)  # store(array, offset, lanes)
add_scaled = intrinsic(_add_scaled)  # add_scaled(total, factor, lanes): total + factor * lanes
nonzero_mask = intrinsic(_nonzero_mask)  # bit j is set where lane j is not zero
# transpose_block(source, offset, stride, target, offset): a BLOCK-square into rows LANES long
transpose_block = intrinsic(_transpose_block)
