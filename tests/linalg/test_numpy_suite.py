"""NumPy's own tests of `numpy.linalg`, from the installed NumPy, with our functions in place of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from biolanes import linalg

SUITE = Path(np.linalg.__file__).parent / "tests" / "test_linalg.py"

PLUGIN = '''
import functools, os, types
import numpy as np
from biolanes import linalg

def pytest_collection_modifyitems(items):
    """Only the tests' own names are replaced, since biolanes itself calls NumPy."""
    suite = items[0].module
    ours = {name: getattr(linalg, name) for name in np.linalg.__all__}
    if method := os.environ["METHOD"]:
        for name in "solve inv det slogdet cholesky eig eigvals eigh eigvalsh svd svdvals pinv lstsq qr".split():
            ours[name] = functools.partial(ours[name], method=method)
    suite.linalg = types.SimpleNamespace(**vars(np.linalg) | ours)
    suite.np = types.ModuleType("numpy")
    suite.np.__getattr__ = lambda name: suite.linalg if name == "linalg" else getattr(np, name)
    vars(suite).update({name: ours[name] for name in ours.keys() & vars(suite).keys()})
'''

NOT_OURS = ("test_xerbla_override", "test_sdot_bug_8577", "test_blas64", "TestNorm", "TestMultiDot", "TestMatrixPower")
"""These test NumPy's build, or take long over functions that are NumPy's own."""


def test_every_name_is_there():
    assert set(np.linalg.__all__) <= set(linalg.__all__)


@pytest.mark.skipif(not SUITE.exists(), reason="this NumPy was installed without its tests")
@pytest.mark.parametrize("method", ["", "lanes"], ids=["auto", "lanes"])
def test_numpys_suite_passes(method, tmp_path):
    (tmp_path / "swap.py").write_text(PLUGIN)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n  slow\n  thread_unsafe\n")
    (tmp_path / "test_linalg.py").write_bytes(SUITE.read_bytes())
    chosen = " and ".join(f"not {name}" for name in NOT_OURS)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"METHOD": method, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "swap", "-m", "not slow", "-k", chosen]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:]
