import os
import subprocess
import sys

from tests.conftest import ROOT

TESTS = """
import pytest
def test_listed(): pytest.skip("needs an NVIDIA GPU")
def test_unlisted(): pytest.importorskip("a_missing_reference")
def test_imported(): import a_missing_reference
"""


def test_an_unlisted_skip_fails_only_in_ci(tmp_path):
    (tmp_path / "test_two.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text("from tests.conftest import pytest_runtest_makereport")
    paths = os.pathsep.join([str(ROOT), *sys.path])
    for ci, expected in ("", "3 skipped"), ("true", "2 failed, 1 skipped"):
        variables = os.environ | {"CI": ci, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q"]
        assert expected in subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout
