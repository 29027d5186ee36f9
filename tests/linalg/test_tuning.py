import json
import subprocess
import sys

import numpy as np
import pytest

from biolanes import InputWarning, cli, linalg
from biolanes.linalg import measuring, tuning
from biolanes.linalg.stack import Stack


@pytest.fixture
def table_file(tmp_path, monkeypatch):
    path = tmp_path / "new" / "table.json"
    monkeypatch.setattr(tuning, "path", lambda: str(path))
    tuning.table.cache_clear()
    yield path
    tuning.table.cache_clear()


def chosen(routine, shape, methods=(), dtype=float, sides=1, **options):
    a, b = (np.broadcast_to(np.zeros((), dtype), each) for each in (shape, (shape[-2], sides)))
    return Stack(routine, (a, b), methods, **options).method


def test_the_packaged_table_chooses_by_size(table_file):
    assert chosen("solve", (3, 3)) == chosen("eigh", (100, 300, 300)) == "lapack"
    assert chosen("solve", (10_000, 3, 3)) == chosen("lstsq", (1000, 30, 7), ("tall",)) == "lanes"
    assert chosen("qr", (10**6, 20), ("tiles", "tall")) == "tall"
    assert chosen("eigvalsh", (4000, 4000), ("two-stage",)) == "two-stage"
    solve = ("solve", (4000, 4000), ("tiles", "mixed"))
    assert chosen(*solve) == "mixed"
    assert "mixed" not in (chosen(*solve, np.float32), chosen(*solve, sides=4000))
    product = ("matmul", (20_000, 20_000), ("strassen",), float, 20_000)
    assert (chosen(*product), chosen(*product, strassen=True)) == ("lapack", "strassen")


def test_tune_keeps_what_it_measures(table_file, monkeypatch, capsys):
    def seconds(call, a, method="lapack", **options):
        """The lanes win from 9 matrices of order 3 or less, and the other methods from order 32."""
        if a.size <= 64 * 64 and a.ndim == 2:
            call(a, method=method, **options)
        return 1 if method == "lapack" else 0.5 if (len(a) >= 9 and a.shape[1] <= 3) or a.shape[1] >= 32 else 2

    monkeypatch.setattr(measuring, "_seconds", seconds)
    assert cli.run(["tune", "--largest", "64", "--quiet"]) == 0
    assert "cholesky: tiles from order 32" in capsys.readouterr().out
    assert json.loads(table_file.read_text())["fewest"]["inv"]["D"][:3] == [9, 9, 0]
    assert [chosen("inv", (count, 3, 3)) for count in (8, 9)] == ["lapack", "lanes"]
    assert chosen("lu", (200, 200), ("tiles",)) == "tiles"


@pytest.mark.parametrize("text", ["", "{}", json.dumps(tuning.packaged()._replace(band=0)._asdict())], ids=len)
def test_a_damaged_table_is_reported_and_ignored(text, table_file):
    table_file.parent.mkdir()
    table_file.write_text(text)
    with pytest.warns(InputWarning, match="biolanes tune"):
        assert linalg.det(np.eye(2)) == 1


def test_a_small_call_needs_neither_scipy_nor_the_compiler():
    code = "import sys; from biolanes.linalg import inv; inv([[2]]); print({'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
