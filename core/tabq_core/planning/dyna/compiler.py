"""The decorators for the planner's compiled functions, which are cached apart from the kernel's."""

from pathlib import Path

from tabq_core.kernel.compiler import JitDecorator, get_cache_directory

_CACHE = get_cache_directory(Path(__file__).parent)

jit_inline = JitDecorator(_CACHE, forceinline=True).kernel_only
jit_no_inline = JitDecorator(_CACHE).kernel_only
jit_without_gil = JitDecorator(_CACHE, nogil=True)  # a worker serves other requests meanwhile
