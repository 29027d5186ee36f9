"""The loader against LLVM's linker."""

import math
import platform
import sys

import numpy as np
import pytest

from biolanes import lanes as ln
from biolanes.lanes.link import linker, loader

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="x86-64 ELF only")


def mixed(item: int, a: ln.Array2[np.float32]):
    """It has constants and calls the C library."""
    ln.store(a, item, ln.exp(ln.load(a, item)))
    a[item, 0] = math.atan2(a[item, 1], item)


def run():
    kernel = ln.kernel(lanes=np.float32, cpu_only=True)(mixed)
    a = np.linspace(-3, 3, 4 * kernel.lanes(), dtype=np.float32).reshape(4, -1)
    kernel(4, a)
    return a.tolist()


def test_both_ways_of_linking_give_the_same(target, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(linker, "_link_with_llvm", None)
        loaded = run()
    monkeypatch.setattr(loader, "load", lambda code: None)
    assert loaded == run()


def test_code_for_another_processor_is_left_to_llvm():
    kernel = ln.kernel(lanes=np.float32)(mixed)
    neon = next(t for t in ln.targets.CROSS_TARGETS if t.name == "neon")
    code = kernel.build(kernel.recipe(neon, {})).partition(b"\n")[2]
    assert code.startswith(b"\x7fELF")
    assert loader.load(code) is None
