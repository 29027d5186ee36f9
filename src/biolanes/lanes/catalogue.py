"""Finds the package's kernels, so that they can be compiled ahead of use."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from biolanes.lanes.kernel import Kernel
from biolanes.lanes.recipe import Recipe
from biolanes.lanes.targets import Target

_PACKAGE = Path(__file__).parent.parent


def toolkits() -> list[str]:
    """The names of the packages that have kernels."""
    return sorted({folder.relative_to(_PACKAGE).parts[0] for folder in _PACKAGE.glob("*/**/kernels")})


def kernels(toolkit: str) -> Iterator[Kernel]:
    """The kernels of the modules in a toolkit's `kernels` folders, at any depth."""
    for path in sorted((_PACKAGE / toolkit).glob("**/kernels/[!_]*.py")):
        module = importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
        yield from defined_in(module)


def imported() -> Iterator[Kernel]:
    """The package's kernels whose modules this process has imported."""
    for name, module in sys.modules.copy().items():
        if name.startswith(f"{_PACKAGE.name}.") and ".kernels." in name:
            yield from defined_in(module)


def defined_in(module: ModuleType) -> list[Kernel]:
    values = vars(module).copy().values()
    return [value for value in values if isinstance(value, Kernel) and value.function.__module__ == module.__name__]


def recipes(kernel: Kernel, target: Target) -> Iterator[tuple[str, Recipe]]:
    """Each variant's recipe, with a name such as `linalg.factor.cholesky-float32-size8`."""
    for variant in kernel.variants(target):
        parts = (f"{key}{value}" if isinstance(key, str) else str(value) for key, value in variant.items())
        yield "-".join((kernel.name, *parts)), kernel.recipe(target, variant)
