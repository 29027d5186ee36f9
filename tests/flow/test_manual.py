import re
import runpy
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "flow.md"


def test_the_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (script := tmp_path / "examples.py").write_text("\n".join(examples))
    assert runpy.run_path(str(script))["before"].shape == (20, 30)
