"""A software prefetch for kernels, which numba does not provide."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_READ, _MAX_LOCALITY, _DATA_CACHE = 0, 3, 1


def _define_prefetch(typing_context: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index = arguments
        address = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        operands = [address, *map(ir.IntType(32), (_READ, _MAX_LOCALITY, _DATA_CACHE))]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type), operands)

    return types.void(array_type, index_type), generate_code


prefetch_item = intrinsic(_define_prefetch)
"""`prefetch_item(array, index)` starts loading an item of a contiguous array. An index out of bounds is harmless."""
