"""numba's private options, which `kernel.compiler` relies on, still have their effect."""

import numba
import numpy as np
import pytest

from tabq_core.kernel.compiler import jit_entry_point, jit_inline

SIGNATURE = (numba.float64[::1],)


def compile_to_llvm(decorator, scale=2.0):
    dispatcher = decorator(lambda values: (values, scale))  # a closure is never cached, so its IR is available
    dispatcher.compile(SIGNATURE)
    return dispatcher.inspect_llvm(SIGNATURE)


def test_kernels_do_not_count_references():
    assert "NRT_incref" in compile_to_llvm(numba.njit)
    assert "NRT_incref" not in compile_to_llvm(jit_inline.kernel_only)


def test_kernels_cannot_allocate():
    size = 3
    with pytest.raises(numba.NumbaError, match="NRT"):
        jit_entry_point()(lambda: np.zeros(size).sum())


def test_kernel_only_functions_have_no_python_wrapper():
    assert "PyArg_UnpackTuple" in compile_to_llvm(numba.njit)
    assert "PyArg_UnpackTuple" not in compile_to_llvm(jit_inline.kernel_only)
