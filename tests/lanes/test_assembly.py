"""Every vector kernel of the package becomes lean code for a GPU."""

import pytest

from biolanes.lanes import catalogue
from tests.lanes import conformance
from tests.lanes.assembly import CAPABILITIES, assemble_all, tool

pytestmark = pytest.mark.skipif(not tool("ptxas"), reason="needs ptxas: pip install nvidia-cuda-nvcc")


def problems(kernels, capability):
    return {name: outcome.problems for name, outcome in assemble_all(kernels, capability) if outcome.problems}


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("toolkit", catalogue.toolkits())
def test_a_toolkits_kernels_assemble_without_spills(toolkit, capability):
    assert problems(catalogue.kernels(toolkit), capability) == {}


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_operation_assembles_without_spills(capability):
    assert problems(conformance.KERNELS, capability) == {}
