import json
import subprocess
import sys

import numpy as np
import pytest

from biolanes import InputWarning, cli, linalg
from biolanes.linalg import dispatch, routines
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
    assert chosen("solve", (40, 40)) == chosen("solve", (1000, 30, 30), sides=900) == "rows"
    assert chosen("solve", (30, 30)) == chosen("eigh", (1, 3, 3)) == "lapack"
    assert chosen("solve", (10_000, 3, 3)) == chosen("lstsq", (1000, 30, 7)) == "lanes"
    assert chosen("qr", (10**6, 20)) == "tall"
    assert chosen("eigvalsh", (4000, 4000)) == "two-stage"
    solve = ("solve", (4000, 4000))
    assert chosen(*solve) == "mixed"
    assert "mixed" not in (chosen(*solve, np.float32), chosen(*solve, sides=4000))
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
    assert [chosen("inv", (count, 3, 3)) for count in (8, 9)] == ["rows", "lanes"]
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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edited_table_of_an_older_version_opens(encoding, table_file):
    old = json.loads(STORED)
    del old["rows"], old["least"]["inv"], old["least"]["svd"]["tall"], old["fewest"]["pivoted_qr"]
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
