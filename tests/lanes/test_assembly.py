"""Every vector kernel of the package becomes lean code for a GPU."""

import re

import pytest

from biolanes.lanes import catalogue
from tests.lanes import conformance
from tests.lanes.assembly import CAPABILITIES, assemble_all, tool

pytestmark = pytest.mark.skipif(not tool("ptxas"), reason="needs ptxas: pip install nvidia-cuda-nvcc")


def problems(kernels, capability, **options):
    found = assemble_all(kernels, capability, **options)
    return {name: outcome.problems for name, outcome in found if outcome.problems}


def is_hardest_of_linalg(name, capability):
    """linalg has too many variants for every run. `python -m tests.lanes.assembly linalg` assembles them all.

    Complex doubles need the most registers, and the oldest chip spills first. The newest takes the forms in registers.
    """
    if capability == min(CAPABILITIES):
        return bool(re.search(r"float64-form(1|17-room\d+)$|\.solve-float64-form16", name)) or "form" not in name
    return bool(re.search(r"\.(solve|invert|eigh|svd)-float32-form12$", name))


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("toolkit", catalogue.toolkits())
def test_a_toolkits_kernels_assemble_without_spills(toolkit, capability):
    def is_wanted(name):
        return toolkit != "linalg" or is_hardest_of_linalg(name, capability)

    assert problems(catalogue.kernels(toolkit), capability, is_wanted=is_wanted) == {}


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_operation_assembles_without_spills(capability):
    assert problems(conformance.KERNELS, capability) == {}
