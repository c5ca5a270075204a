"""Compiler intrinsics for raw memory. With them one array can hold values of any numba type, such as whole tables."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils as untyped_cgutils
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic as untyped_intrinsic

cgutils: Any = untyped_cgutils
intrinsic: Callable[[Callable[..., Any]], Any] = untyped_intrinsic


def get_value_size(value_type: Any) -> int:
    """Returns the number of bytes that `store_value` writes for a value of the numba type `value_type`."""
    context: Any = cpu_target.target_context
    return int(context.get_abi_sizeof(context.get_value_type(value_type)))


@intrinsic
def store_value(typing_context: Any, address: Any, value: Any) -> Any:
    """Writes `value` at `address`. An array is stored as a pointer, so Python must keep it alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()))

    return types.void(address, value), generate


def _load_fields(builder: Any, pointer: Any, llvm_type: Any) -> Any:
    """Loads a structure one scalar at a time, so that LLVM can drop the unused loads and move the others."""
    if not isinstance(llvm_type, ir.Aggregate):
        scalar = builder.load(pointer, typ=llvm_type)
        scalar.set_metadata("invariant.load", builder.module.add_metadata([]))
        return scalar
    value = ir.Constant(llvm_type, ir.Undefined)
    for index, field_type in enumerate(llvm_type.elements):
        field = _load_fields(builder, cgutils.gep_inbounds(builder, pointer, 0, index), field_type)
        value = builder.insert_value(value, field, index)
    return value


def _clear_owners(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Returns `value` with null `meminfo` pointers, so that no reference to its arrays is counted."""
    if isinstance(value_type, types.BaseTuple):
        for index, part in enumerate(value_type):  # type: ignore[arg-type, var-annotated]
            value = builder.insert_value(
                value, _clear_owners(context, builder, part, builder.extract_value(value, index)), index
            )
    elif (model := context.data_model_manager[value_type]).contains_nrt_meminfo():
        index = model.get_field_position("meminfo")
        value = builder.insert_value(value, ir.Constant(value.type.elements[index], None), index)
    return value


def create_loader(value_type: Any) -> Any:
    """Returns a compiled function from an address to the `value_type` there, which must not change while it runs."""

    @intrinsic
    def load_value(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            llvm_type = context.get_value_type(value_type)
            value = _load_fields(builder, builder.inttoptr(arguments[0], llvm_type.as_pointer()), llvm_type)
            return _clear_owners(context, builder, value_type, value)

        return value_type(address), generate

    return load_value


def create_record_allocator(dtype: np.dtype[Any]) -> Any:
    """Returns a compiled function that gives its caller a zeroed record on the stack, which can live in registers."""

    @intrinsic
    def allocate_record(typing_context: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_data_type(signature.return_type), zfill=True)

        return numba.from_dtype(dtype)(), generate

    return allocate_record


def get_function_address(function: Any, signature: Any) -> int:
    """Compiles a kernel function for `signature`, and returns the address to pass to the result of `create_caller`."""
    function.compile(signature)
    result = function.overloads[signature.args]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def create_caller(signature: Any) -> Any:
    """Returns a compiled function of an address and a tuple, which calls the kernel function there with the tuple.

    After a direct call, numba would optimize the callee again as part of each caller.
    """

    @intrinsic
    def call_function(typing_context: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            convention, pairs = context.call_conv, zip(cgutils.unpack_tuple(builder, values[1]), arguments)
            function_type = convention.get_function_type(signature.return_type, signature.args)
            function = builder.inttoptr(values[0], function_type.as_pointer())
            converted = [
                context.cast(builder, *pair, target) for pair, target in zip(pairs, signature.args, strict=True)
            ]
            return convention.call_function(builder, function, signature.return_type, signature.args, converted)[1]

        return signature.return_type(address, arguments), generate

    return call_function


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Calls the C function at `address` with a tuple of 64-bit `arguments`, and returns its 64-bit integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * len(arguments))
        function = builder.inttoptr(values[0], function_type.as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.int64(address, arguments), generate
