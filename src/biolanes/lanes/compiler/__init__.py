"""From a Python function to machine code. Only a run that finds the cache empty imports this package.

`frontend` has Numba type the function and lower it to LLVM IR, with the types of `types` and the operations of
`elementwise`, `elementary`, `access` and `crosslane`. `entry` wraps the result in the calling convention, and `backend`
optimises it for the target. `ptx` has a GPU's calling convention and limits, and `packed` its narrow lanes.
`writes` finds the arrays that the optimised code may write.
"""

import importlib
import pkgutil

from biolanes.lanes.compiler.backend import compile_kernel, optimised_module

__all__ = ["compile_kernel", "optimised_module"]

for _module in pkgutil.iter_modules(__path__):  # importing a module registers its operations
    importlib.import_module(f"{__name__}.{_module.name}")
