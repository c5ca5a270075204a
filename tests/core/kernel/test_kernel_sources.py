"""numba's cache key must cover what the kernel imports."""

import re

from tabq_core.kernel import compiler
from tests.support.harness import ROOT


def test_the_cache_key_covers_every_constant_that_the_kernel_imports():
    sources = "".join(path.read_text() for path in (ROOT / "core/tabq_core/kernel").rglob("*.py"))
    imports = re.findall(r"^from tabq_core(?!\.kernel)\S* import (\([^)]*|.*)", sources, re.M)
    annotations = {"Schedule"}
    assert set(re.findall(r"\w+", " ".join(imports))) - annotations == compiler.EXTERNAL_CONSTANTS.keys()
    assert " at 0x" not in repr(compiler.EXTERNAL_CONSTANTS)
