"""The compiled-code cache, through whole processes."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from biolanes import lanes as ln
from biolanes.lanes.link import cache, fingerprint

PROGRAM = """
import sys
import numpy as np
import helper
from biolanes import lanes as ln

@ln.kernel(lanes=np.int32)
def fill(item: int, out: ln.Array1[np.int32]):
    ln.store(out, 0, helper.scaled(ln.iota()))

out = np.zeros(64, np.int32)
fill(1, out)
print(out[1], "numba" in sys.modules)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text("FACTOR = 3\ndef scaled(x):\n    return x * FACTOR\n")
    (tmp_path / "tmp").mkdir()

    def start(**settings):
        places = {"BIOLANES_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "tmp")}
        command = [sys.executable, "-B", tmp_path / "program.py"]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=os.environ | places | settings, stdout=pipe, stderr=pipe, text=True)

    return start


COLD = ("3 True\n", "biolanes: compiling kernels for this machine; later runs reuse them\n")
WARM = ("3 False\n", "")


def test_first_runs_may_be_concurrent_and_later_ones_need_no_compiler(start, tmp_path):
    results = [process.communicate() for process in [start() for _ in range(3)]]
    assert COLD in results
    assert set(results) <= {COLD, WARM}
    assert sorted(path.name.split("-")[0] for path in (tmp_path / "cache").iterdir()) == ["fill", "processor"]
    assert start().communicate() == WARM


def test_a_truncated_entry_is_replaced(start, tmp_path):
    start().communicate()
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:200])
    assert [start().communicate() for _ in range(2)] == [COLD, WARM]


def test_a_constant_of_a_helper_in_another_file_counts_but_a_comment_does_not(start, tmp_path):
    start().communicate()
    helper = tmp_path / "helper.py"
    helper.write_text("# a comment\n" + helper.read_text())
    assert start().communicate() == WARM
    helper.write_text(helper.read_text().replace("3", "5"))
    assert start().communicate()[0] == "5 True\n"


NOTEBOOK = """
import sys
import numpy as np
from biolanes import lanes as ln

def scaled(x):
    return x * FACTOR

def define():
    @ln.kernel()
    def scale(item: int, values: ln.Array1[ln.Real]):
        values[item] = scaled(item + 1)
    return scale

def result(kernel, dtype):
    values = np.zeros(1, dtype)
    kernel(1, values)
    return int(values[0])

FACTOR = 3
kernel = define()
print(result(kernel, np.float32))
FACTOR = int(sys.argv[1])
print(result(define(), np.float32), result(kernel, np.float64))
"""


def test_a_constant_that_changes_during_a_run_reaches_new_code_and_spoils_no_entry(tmp_path):
    def run(factor):
        command = [sys.executable, "-c", NOTEBOOK, factor]
        variables = os.environ | {"BIOLANES_CACHE": str(tmp_path / "cache")}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout.split()

    assert run("5") == ["3", "5", "5"]
    assert run("3") == ["3", "3", "3"]


@pytest.mark.skipif(len(ln.cpu_targets()) < 2, reason="needs two instruction sets")
def test_different_processors_share_a_folder(start):
    names = [target.name for target in ln.cpu_targets()[-2:]]
    assert [start(BIOLANES_ISA=name).communicate() for name in names * 2] == [COLD, COLD, WARM, WARM]


def test_an_unwritable_cache_has_a_private_stand_in(start, tmp_path):
    unwritable = {"BIOLANES_CACHE": str(tmp_path / "program.py" / "cache")}
    assert [start(**unwritable).communicate() for _ in range(2)] == [COLD, WARM]
    (spare,) = (tmp_path / "tmp").iterdir()
    spare.chmod(0o777)
    output, notices = start(**unwritable).communicate()
    assert output == "3 True\n"
    assert "set BIOLANES_CACHE" in notices


def test_an_unknown_instruction_set_is_named(start):
    assert "BIOLANES_ISA is 'mmx', but this machine runs only" in start(BIOLANES_ISA="mmx").communicate()[1]


def test_no_damage_to_an_entry_goes_unnoticed(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOLANES_CACHE", str(tmp_path))
    rng = random.Random(0)
    cache.fetch("entry", lambda: rng.randbytes(300))
    whole = (tmp_path / "entry").read_bytes()
    for at in range(0, len(whole), 3):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]):
            (tmp_path / "entry").unlink()
            (tmp_path / "entry").write_bytes(damaged)
            assert cache.fetch("entry", lambda: b"again") == b"again"
    os.truncate(tmp_path / "entry", 1 << 40)  # sparse, and not to be read
    assert cache.fetch("entry", lambda: b"anew") == b"anew"


def test_a_full_cache_loses_its_oldest_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOLANES_CACHE", str(tmp_path))
    names = [f"kernel-{number:032x}" for number in range(6)]
    (tmp_path / names[0]).write_bytes(b"a user's file with such a name")
    os.utime(tmp_path / names[0], (0, 0))
    for age, name in enumerate(names[1:5], 1):
        cache.fetch(name, lambda: bytes(984))
        os.utime(tmp_path / name, (100 if age == 1 else age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 3000)
    cache._prune.cache_clear()
    cache.fetch(names[5], lambda: bytes(984))
    assert sorted(os.listdir(tmp_path)) == [names[number] for number in (0, 1, 4, 5)]


def digest(source):
    scope = {"__name__": "user"}
    exec(f"import enum, typing, numba\n{source}\ndef kernel(item, out):\n    out[item] = h(item)", scope)
    return fingerprint.of_function(scope["kernel"])


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        ("@numba.njit\ndef h(v): return v + {}", 1, 2),
        ("N = {}\n@numba.njit\ndef g(v): return N\n@numba.njit\ndef h(v): return g(v)", 1, 2),
        ("@numba.njit(fastmath={})\ndef h(v): return v + 1", True, False),
        ("@numba.njit('{}(i8)')\ndef h(v): return v + 1", "i8", "i1"),
        ("@numba.vectorize\ndef h(v): return v + {}", 1, 2),
        ("@numba.vectorize(['{}(i8)'])\ndef h(v): return v + 1", "f8", "f4"),
        ("class S(enum.IntEnum):\n    MATCH = {}\ndef h(v): return S.MATCH.value", 1, 2),
        ("class S(enum.Enum):\n    MATCH = {}\nM = S.MATCH\ndef h(v): return M.value", 1, 2),
        ("class P(typing.NamedTuple):\n    x: int = {}\ndef h(v): return P().x", 1, 2),
        ("a, b = lambda: 1, lambda: 2\nc = {}\ndef h(v): return a() + b() + c()", "a", "b"),
        ("def g({}): return {{}}\ndef h(v): return g(x=1, y=2)", "x, y", "y, x"),
    ],
)
def test_whatever_is_compiled_in_counts(source, before, after):
    assert digest(source.format(before)) == digest(source.format(before)) != digest(source.format(after))


def test_calling_a_numba_helper_from_python_keeps_the_entry():
    source = "@numba.njit\ndef h(v): return v + 1\n"
    assert digest(source) == digest(source + "h(1.0)")


def test_an_edited_numba_helper_gives_the_new_result(start, tmp_path):
    for factor in (3, 5):
        helper = f"import numba\n@numba.njit\ndef factor(): return {factor}\ndef scaled(x): return x * factor()"
        (tmp_path / "helper.py").write_text(helper)
        assert start().communicate()[0] == f"{factor} True\n"


@pytest.mark.parametrize(
    "name", ["matrices.py", "memory.py", "foreign.py", "operations.py", "compiler/lowering/arrays.py"]
)
def test_the_language_itself_counts(name, tmp_path, monkeypatch):
    shutil.copytree(os.path.dirname(ln.__file__), copy := tmp_path / "lanes")
    monkeypatch.setattr(fingerprint, "__file__", str(copy / "link" / "fingerprint.py"))
    before = fingerprint.of_compiler.__wrapped__()
    (copy / name).write_text((copy / name).read_text() + "CHANGED = 1\n")
    assert fingerprint.of_compiler.__wrapped__() != before
