"""The install command for a missing extra. `.ci/installs` runs these commands in real environments."""

import json
import re
import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from biolanes import extras
from biolanes.cli import messages

REQUIREMENTS = """Requires-Dist: numpy>=2.0
Requires-Dist: jinja2>=3.1; extra == 'all'
Requires-Dist: jinja2>=3.1; extra == 'report'
Requires-Dist: pandas>=2.2; (python_version < '3.15') and extra == 'report'
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The words that follow the message's "Run:", for an install that recorded this origin."""
    (tmp_path / "METADATA").write_text(REQUIREMENTS)
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.PathDistribution(tmp_path))
    monkeypatch.setattr(extras.util, "find_spec", lambda name: name)

    def command(**origin):
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        return shlex.split(messages.describe(ModuleNotFoundError(name="pandas.core")).partition("Run: ")[2])

    return command


def test_the_command_names_the_copy_that_is_installed(command, tmp_path):
    (folder := tmp_path / "Zoë's lab").mkdir()
    url, pip = folder.as_uri(), [sys.executable, "-m", "pip", "install"]
    assert command(url=url, dir_info={}) == [*pip, f"{folder}[report]"]
    assert command(url=url, dir_info={"editable": True}) == [*pip, "-e", f"{folder}[report]"]
    cloned = command(url=url, vcs_info={"vcs": "git", "commit_id": "c0ffee"})
    assert cloned == [*pip, f"biolanes[report] @ git+file://localhost{url[7:]}@c0ffee"]
    assert command(url="https://example.org/b.whl")[-1] == "biolanes[report] @ https://example.org/b.whl"


@pytest.mark.parametrize(("package", "extra"), [("tifffile", "imaging"), ("jinja2", "imaging"), ("dask", "cluster")])
def test_a_toolkit_asks_for_its_own_extra(package, extra):
    with pytest.raises(ModuleNotFoundError) as raised:
        exec(f"raise ModuleNotFoundError(name={package!r})", {"__name__": "biolanes.imaging.formats"})
    assert f"the {extra} extra" in extras.advice(raised.value)


def test_without_that_copy_it_names_the_packages(command, tmp_path):
    expected = ["jinja2>=3.1", "pandas>=2.2; (python_version < '3.15')"]
    assert command(url=(tmp_path / "gone.whl").as_uri())[4:] == command()[4:] == expected


def test_without_pip_it_uses_uv(command, monkeypatch):
    monkeypatch.setattr(extras.util, "find_spec", lambda name: None)
    assert command()[:5] == ["uv", "pip", "install", "-p", sys.executable]


def test_each_extra_has_the_packages_that_it_is_named_for():
    declared = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    spelt = {"PIL": "pillow", "dask": "distributed", "nrrd": "pynrrd", "SimpleITK": "simpleitk"}
    for package, extra in extras.EXTRAS.items():
        assert any(line.startswith(spelt.get(package, package)) for line in declared["optional-dependencies"][extra])


def test_every_package_that_is_imported_is_in_the_core_or_has_an_extra():
    core = {"biolanes", "isal", "llvmlite", "numba", "numpy", "rich", "scipy", "threadpoolctl", "xopen"}
    sources = (path.read_text() for path in Path(extras.__file__).parent.rglob("*.py"))
    statement = re.compile(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )", re.M)
    imported = {plain or partial for source in sources for plain, partial in statement.findall(source)}
    assert imported - sys.stdlib_module_names - core - extras.EXTRAS.keys() == {"cupyx"}
