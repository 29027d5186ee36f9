import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from biolanes import InputWarning, cli, linalg
from biolanes.lanes.link import cache
from biolanes.linalg import compiling, dispatch, routines
from biolanes.linalg.api import tuning as measuring
from biolanes.linalg.tuning import table as tuning


@pytest.fixture
def table_file(tmp_path, monkeypatch):
    path = tmp_path / "new" / "table.json"
    for module in (tuning, measuring):
        monkeypatch.setattr(module, "table_path", lambda: str(path))
    tuning.current_table.cache_clear()
    yield path
    tuning.current_table.cache_clear()


def chosen(routine, shape, dtype=float, sides=1, **options):
    a, b = (np.broadcast_to(np.zeros((), dtype), each) for each in (shape, (shape[-2], sides)))
    return dispatch.prepare(routines.BY_NAME[routine], (a, b), options).method


def test_the_packaged_table_chooses_by_size(table_file):
    assert chosen("eigh", (100, 300, 300)) == "lapack"
    assert chosen("qr", (200, 200)) == chosen("solve", (1000, 30, 30), sides=900) == "rows"
    assert chosen("solve", (30, 30)) == chosen("eigh", (1, 3, 3)) == "lapack"
    assert chosen("solve", (10_000, 3, 3)) == chosen("lstsq", (1000, 30, 7)) == "lanes"
    assert chosen("qr", (10**6, 20)) == "tall"
    assert chosen("eigvalsh", (4000, 4000)) == "two-stage"
    assert chosen("solve", (4000, 4000)) in ("strips", "tiles")
    assert chosen("inv", (20, 3, 3)) == "lapack"
    product = ("matmul", (20_000, 20_000), float, 20_000)
    assert (chosen(*product), chosen(*product, strassen=True)) == ("lapack", "strassen")


def test_tune_keeps_what_it_measures(table_file, monkeypatch, capsys):
    def seconds(call, a, method="lapack", **options):
        """The lanes win from 9 matrices of order 3 or less, and the other methods from order 32."""
        if a.size <= 64 * 64 and a.ndim == 2 and a.dtype == float:
            call(a, method=method, **options)
        return (
            1 if method in ("lapack", "rows") else 0.5 if (len(a) >= 9 and a.shape[1] <= 3) or a.shape[1] >= 32 else 2
        )

    monkeypatch.setattr(measuring, "_seconds", seconds)
    assert cli.run(["tune", "--largest", "64", "--quiet"]) == 0
    assert "cholesky: tiles from order 32" in capsys.readouterr().out
    assert json.loads(table_file.read_text())["fewest"]["inv"]["D"][:3] == [9, 9, 0]
    assert [chosen("inv", (1000, order, order)) for order in (3, 4)] == ["lanes", "rows"]
    assert tuning.current_table().rows["inv"]["f"] == 64
    assert chosen("lu", (200, 200)) == "strips"


STORED = json.dumps(tuning.packaged_table()._replace(band=40)._asdict(), indent=1)
DAMAGED = [
    "",
    "{}",
    "[" * 100_000,
    STORED[:-9],
    *(STORED.replace('"band": 40', f'"band": {x}') for x in (0, 10**6, 1.5)),
]


@pytest.mark.parametrize("text", DAMAGED, ids=len)
def test_a_damaged_table_is_reported_and_ignored(text, table_file):
    table_file.parent.mkdir()
    table_file.write_text(text)
    with pytest.warns(InputWarning, match="biolanes tune"):
        assert linalg.det(np.eye(2)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_an_endless_table_is_refused_in_little_memory():
    code = """import resource; from biolanes.linalg.tuning import table as tuning
tuning.table_path = lambda: "/dev/zero"
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2); tuning.current_table()"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60)
    assert "more than 1048576 bytes" in done.stderr


def numbers_in(table, *path):
    if isinstance(table, dict):
        return {place: n for key, each in table.items() for place, n in numbers_in(each, *path, key).items()}
    return {path: table}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_table_of_a_release_opens_whole(release, table_file):
    """Mixed precision is no longer chosen, so its two thresholds have no use."""
    text = Path(__file__).with_name(f"tuning-{release}.json").read_text()
    table_file.parent.mkdir()
    table_file.write_text(text)
    opened = numbers_in(tuning.current_table()._asdict())
    lost = [place for place, stored in numbers_in(json.loads(text)).items() if opened.get(place) != stored]
    assert [place[-1] for place in lost] == ["mixed", "mixed"]
    assert table_file.read_text() == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edited_table_of_an_older_version_opens(encoding, table_file):
    old = json.loads(STORED)
    del old["rows"], old["least"]["inv"], old["least"]["svd"]["tall"], old["fewest"]["pivoted_qr"]
    old["least"]["solve"]["mixed"] = 1500
    table_file.parent.mkdir()
    table_file.write_text(json.dumps(old, indent="\t"), encoding, newline="\r\n")
    assert tuning.current_table() == tuning.packaged_table()._replace(band=40)


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
def test_any_table_chooses_a_method(table_file, rng):
    table_file.parent.mkdir()
    for _ in range(60):
        at = rng.integers(len(STORED))
        table_file.write_text(STORED[:at] + rng.choice(["", "-", "9" * 9, "[]", "null", '"']) + STORED[at + 1 :])
        tuning.current_table.cache_clear()
        assert chosen("solve", (50, 50)) in routines.SOLVE.methods


def test_a_small_call_needs_neither_scipy_nor_the_compiler():
    code = "import sys; from biolanes.linalg import inv; inv([[2]]); print({'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


FIRST_CALLS = """
import sys, numpy as np
from biolanes import linalg
for shape in (5, 5), (90, 90), (300, 4, 4):
    a = np.random.default_rng(0).standard_normal(shape)
    a = a @ a.mT + np.eye(shape[-1])
    for name in "inv det cholesky qr eigh eigvalsh eig svd pinv expm lu lu_factor ldl".split():
        getattr(linalg, name)(a)
    for name in "solve lstsq matmul solve_triangular cholesky_update".split():
        getattr(linalg, name)(a, a)
print("numba" in sys.modules)
"""


def test_no_small_call_waits_for_the_compiler(tmp_path):
    code = "from biolanes.linalg import compiling; compiling.LONG_CALL_SECONDS = compiling.COMPILING_SECONDS = 60\n"
    environment = os.environ | {"BIOLANES_CACHE": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code + FIRST_CALLS], env=environment).strip() == b"False"


@pytest.mark.parametrize(("options", "expected"), [({}, [0, 0, 0, 0, 1]), ({"reproducible": True}, [1, 2, 3, 4, 5])])
def test_calls_that_add_up_get_their_kernel(options, expected, monkeypatch):
    compiled = []

    def by_kernel(stack):
        cache.fetch("no such entry", lambda: compiled.append(1) or b"")
        return (stack.operands[0],)

    monkeypatch.setattr(cache, "_write", lambda name, code: None)
    monkeypatch.setattr(compiling, "time", SimpleNamespace(perf_counter=itertools.count(step=0.3).__next__))
    routine = routines.INV._replace(name="slow", methods={**routines.INV.methods, "lanes": by_kernel}, tuned_as="inv")
    waited = []
    for _ in range(5):
        dispatch.run(dispatch.prepare(routine, (np.tile(np.eye(3), (200, 1, 1)),), options))
        waited.append(len(compiled))
    assert waited == expected
