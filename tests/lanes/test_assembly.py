"""Every vector kernel of the package becomes lean code for a GPU."""

import re

import pytest

from biolanes.lanes import catalogue
from tests.lanes import conformance
from tests.lanes.assembly import CAPABILITIES, assemble_all, tool

pytestmark = pytest.mark.skipif(not tool("ptxas"), reason="needs ptxas: pip install nvidia-cuda-nvcc")


def is_known_spill(name, found, capability):
    """On sm_75, three kernels for matrices of any order take all 255 registers, and spill up to eight more."""
    spill = re.match(r"(\d+) bytes are spilled", found[0])
    known = re.fullmatch(r"linalg\.batched\.\w+\.(svd|solve|solve_definite)-float(32|64)-form[01]", name)
    return bool(capability == 75 and known and len(found) == 1 and spill and int(spill[1]) <= 32)


def problems(kernels, capability):
    return {name: outcome.problems for name, outcome in assemble_all(kernels, capability) if outcome.problems}


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("toolkit", catalogue.toolkits())
def test_a_toolkits_kernels_assemble_without_spills(toolkit, capability):
    found = problems(catalogue.kernels(toolkit), capability)
    assert {name: each for name, each in found.items() if not is_known_spill(name, each, capability)} == {}


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_operation_assembles_without_spills(capability):
    assert problems(conformance.KERNELS, capability) == {}
