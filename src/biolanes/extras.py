"""The optional packages, and the command that installs one that is missing."""

import json
import os
import shlex
import sys
from importlib import metadata, util
from traceback import walk_tb
from urllib.parse import unquote, urlsplit

_PACKAGES = {
    "report": "PIL contourpy jinja2 matplotlib pandas",
    "cuda12": "cupy",
    "cluster": "cryptography dask distributed",
    "imaging": "dcm2niix finufft h5py highdicom nibabel nrrd pydicom",
    "metaimage": "SimpleITK",
    "pathology": "imagecodecs openslide pyarrow roifile shapely tifffile zarr",
}
EXTRAS = {package: extra for extra, packages in _PACKAGES.items() for package in packages.split()}
"""The extra that installs each optional package."""

_TOOLKITS = {"biolanes.imaging": "imaging", "biolanes.pathology": "pathology"}
_LEFT_OUT = {"h5py"} if sys.version_info >= (3, 15) else set()  # as in pyproject.toml, for want of a wheel


def advice(error: ModuleNotFoundError) -> str:
    """The end of a message about a missing module: which it is, and how to get it."""
    package = str(error.name).partition(".")[0]
    extra = None if package in _LEFT_OUT else EXTRAS.get(package)
    if extra in ("report", *_TOOLKITS.values()):  # the asking toolkit's extra also has what it will ask for next
        callers = (frame.f_globals.get("__name__", "").split(".")[:2] for frame, _ in walk_tb(error.__traceback__))
        extra = next(filter(None, (_TOOLKITS.get(".".join(caller)) for caller in callers)), extra)
    has_pip = util.find_spec("pip") is not None  # uv's environments have none
    installer = [sys.executable, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", sys.executable]
    command = shlex.join(installer + (_requirements(extra) if extra else [package]))
    if extra == "cuda12":
        return f"CuPy, which is not installed. With CUDA 13, put 13 for 12. Run: {command}"
    return f"{package}, which is not installed{f' (the {extra} extra has it)' if extra else ''}. Run: {command}"


def _requirements(extra: str) -> list[str]:
    """The arguments that install an extra of this very copy. The bare name would lead to PyPI, where it is not ours."""
    try:
        installed = metadata.distribution("biolanes")
    except metadata.PackageNotFoundError:  # run from a checkout's src
        return ["-e", f"{os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))}[{extra}]"]
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", "file:"))
    if url.scheme == "file" and not os.path.exists(unquote(url.path)):
        return _members(extra, installed.requires or [])
    if control := origin.get("vcs_info"):
        place = origin["url"].replace("file:///", "file://localhost/")  # the pip of Python 3.11 wants a host
        return [f"biolanes[{extra}] @ {control['vcs']}+{place}@{control['commit_id']}"]
    if url.scheme != "file":
        return [f"biolanes[{extra}] @ {origin['url']}"]
    return ["-e"] * origin.get("dir_info", {}).get("editable", False) + [f"{unquote(url.path)}[{extra}]"]


def _members(extra: str, requirements: list[str]) -> list[str]:
    """The packages of an extra, to install one by one when the wheel or the checkout is gone."""
    mark = f"extra == '{extra}'"
    return [line.removesuffix(mark).removesuffix("and ").rstrip("; ") for line in requirements if line.endswith(mark)]
