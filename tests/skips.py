"""When a test may skip. Elsewhere a skip is harmless, but in CI it would hide a reference that failed to install."""

import importlib.util
import os
import re
import sys

ALLOWED_IN_CI = {
    "needs an NVIDIA GPU|could not import 'cupy'": "CI has no GPU",
    r"needs \.\./shared/data": "the public data is not part of the repository",
    "has no wheel for this Python": "pyproject.toml leaves such references out",
    "needs two instruction sets": "some processors have only one",
    "long double is no wider than double": "some processors have no extended precision for a reference",
}
"""The skips that CI accepts, each with its reason."""

# The packages that pyproject.toml leaves out from a Python on, for want of a wheel.
_LEFT_OUT = {(3, 14): "hmmer|hmmlearn|jpeg_ls", (3, 15): "dipy|h5py|ismrmrd|skimage"}


def skip_without_wheel(report):
    """A test that needs a package which is left out skips, however it imports it."""
    for version, names in _LEFT_OUT.items():
        if sys.version_info >= version and (found := re.search(f"No module named '({names})'", report.longreprtext)):
            report.outcome = "skipped"
            report.longrepr = (report.fspath, 0, f"{found[1]} has no wheel for this Python")
            return


def skip_without_package(report):
    """So does one that needs any other package that is not installed, as on a machine that is lent for `make gpu`."""
    found = re.search(r"(?:No module named '|needs )(\w+)(?:'|, which is not installed)", report.longreprtext)
    if report.failed and found and found[1] not in ("biolanes", "tests") and not importlib.util.find_spec(found[1]):
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, f"{found[1]} is not installed")


def fail_in_ci(report):
    if not report.skipped or hasattr(report, "wasxfail") or not os.environ.get("CI"):
        return
    reason = report.longrepr[2]
    if not any(re.search(pattern, reason) for pattern in ALLOWED_IN_CI):
        report.outcome = "failed"
        report.longrepr = f"In CI only the skips listed in tests/skips.py are allowed. {reason}"
