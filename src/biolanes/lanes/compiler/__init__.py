"""Compiles a Python function to machine code. Only a run that finds no cached code imports this package.

`frontend` has Numba type the function and lower it to LLVM IR, with the types of `types` and the operations of
`lowering`, which are written with `emitter`. `abi` wraps the result in the CPU's calling convention, or `ptx` in the
GPU's, and `backend` optimises it for the target. `writes` finds the arrays that the optimised code may write, and
`diagnostics` explains a failure.
"""

import importlib
import pkgutil

from biolanes.lanes.compiler import lowering
from biolanes.lanes.compiler.backend import compile_kernel, optimised_module

__all__ = ["compile_kernel", "optimised_module"]

for _module in pkgutil.iter_modules(lowering.__path__):  # importing a module registers its operations
    importlib.import_module(f"{lowering.__name__}.{_module.name}")
