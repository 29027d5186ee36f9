"""Finds the package's kernels, so that they can be compiled ahead of use."""

import importlib
from collections.abc import Iterator
from pathlib import Path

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
        for value in vars(module).values():
            if isinstance(value, Kernel) and value.function.__module__ == module.__name__:
                yield value


def recipes(kernel: Kernel, target: Target) -> Iterator[tuple[str, Recipe]]:
    """Each variant's recipe, with a name such as `linalg.factor.cholesky-float32-size8`."""
    for variant in kernel.variants(target):
        parts = (f"{key}{value}" if isinstance(key, str) else str(value) for key, value in variant.items())
        yield "-".join((kernel.name, *parts)), kernel.recipe(target, variant)
