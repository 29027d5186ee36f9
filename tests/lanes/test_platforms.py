"""Systems on which kernels are hard to link, or can't run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
SKIPPED = 77
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# LLVM gets a few free pages on one side of a large array, and the rest of what it needs on the other.
SCATTERED = f"""
import mmap, sys
import numpy as np
from biolanes import lanes as ln
from biolanes.lanes.link import linker

@ln.kernel(lanes=np.float32)
def exp(item: int, a: ln.Array1[np.float32]):
    ln.store(a, 0, ln.exp(ln.load(a, 0)))

code = exp.build(exp.recipe(ln.host_target(), {{}})).partition(b"\\n")[2]
linker._jit()
kept = []
for pages in range(1, 6):
    kept += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
    hole = mmap.mmap(-1, pages * mmap.PAGESIZE)
    try:
        kept.append(mmap.mmap(-1, (5 << 30) + mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=0))
    except OSError:
        sys.exit({SKIPPED})
    hole.close()
    a = np.ones(64, np.float32)
    linker._PROTOTYPE(linker._link_with_llvm(code))(0, 1, np.array([a.ctypes.data, 64]).tobytes(), 0)
    assert abs(a[0] - np.e) < 1e-6
"""

NO_NEW_CODE = f"""
import ctypes, sys
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit({SKIPPED})
from biolanes import cli
cli.main()
"""

WINDOWS = """
import signal, sys
from biolanes import cli
del signal.SIGHUP
sys.platform = "win32"
cli.main()
"""


def run(program, *arguments, **variables):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode == SKIPPED:
        pytest.skip("this system can't set the case up")
    return done.returncode, done.stderr


@on_linux
def test_llvm_links_in_scattered_memory():
    status, errors = run(SCATTERED)
    assert status == 0, errors


@on_linux
@pytest.mark.parametrize("cold", [True, False])
def test_a_ban_on_new_code_is_named_in_one_line(cold, tmp_path):
    variables = {"BIOLANES_CACHE": str(tmp_path)} if cold else {}
    status, errors = run(NO_NEW_CODE, "hmmsearch", EXAMPLES / "models.hmm", EXAMPLES / "proteins.fa", **variables)
    assert (status, errors.count("\n")) == (1, 1), errors
    assert "may not make memory executable" in errors


def test_windows_is_sent_to_wsl():
    assert run(WINDOWS, "--version") == (1, "biolanes: error: on Windows, biolanes runs only inside WSL\n")
