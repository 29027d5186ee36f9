"""The examples of docs/kernels.md."""

import re
import runpy
from pathlib import Path

from biolanes import lanes as ln

MANUAL = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()


def test_the_examples_run(any_cupy, tmp_path):
    (program := tmp_path / "manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    names = runpy.run_path(str(program))
    assert names["from_gpu"].tobytes() == names["out"].tobytes()


def test_every_operation_is_listed():
    assert {name for name in ln.operations.__all__ if f"`{name}`" not in MANUAL} == {"Vector"}
