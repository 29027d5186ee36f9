"""The manual and the scripts of examples/, run as a reader would run them.

A page's `python` and `pycon` blocks run in order, in one namespace, in a scratch folder that has a copy of examples/.
What a session with `>>>` shows is checked, and so is a `text` block that comes straight after a program: it is what
the program prints. `...` stands for any text in both. A block that can't run here is fenced as `py`.
"""

import doctest
import re
import runpy
import shutil
import sys
import textwrap
import types
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

from biolanes import lanes
from biolanes.extras import EXTRAS
from tests.lanes.fake_cupy import pretend_cupy, real_cupy

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^( *)```(?:python|pycon)\n(?P<code>.*?)^\1```\n(?:\s*```text\n(?P<printed>.*?)^\1```)?", re.S | re.M
)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def page_cases():
    for page in PAGES:
        code = "".join(block["code"] for block in BLOCK.finditer(page.read_text()))
        if "import cupy" in code:
            yield pytest.param(page, pretend_cupy, id=page.name)
            yield pytest.param(page, lambda _: real_cupy(), id=f"{page.name}-gpu", marks=pytest.mark.gpu)
        elif code:
            yield pytest.param(page, lambda _: None, id=page.name)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@contextmanager
def skipping_without_extras():
    try:
        yield
    except (ModuleNotFoundError, doctest.UnexpectedException) as raised:
        error = raised.exc_info[1] if isinstance(raised, doctest.UnexpectedException) else raised
        if isinstance(error, ModuleNotFoundError) and (extra := EXTRAS.get((error.name or "").partition(".")[0])):
            pytest.skip(f"needs the {extra} extra")
        raise error from None


def run_session(code, names, page, line):
    session = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
    session.globs = names
    try:
        doctest.DebugRunner(verbose=False, optionflags=FLAGS).run(session, clear_globs=False)
    except doctest.DocTestFailure as failure:
        shown = failure.example
        pytest.fail(f"{page.name}:{line + shown.lineno + 1}: {shown.source}gives\n{failure.got}and not\n{shown.want}")


def run_program(code, names, page, line, expected):
    with redirect_stdout(StringIO()) as printed:
        exec(compile("\n" * line + code, str(page), "exec"), names)  # tracebacks give the page's own lines
    if expected is not None:
        is_same = doctest.OutputChecker().check_output(expected, printed.getvalue(), FLAGS)
        assert is_same, f"{page.name}:{line + 1} prints\n{printed.getvalue()}"


@pytest.mark.parametrize(("page", "provide_gpu"), list(page_cases()))
def test_the_examples_of_a_page(page, provide_gpu, scratch, monkeypatch):
    provide_gpu(monkeypatch)
    monkeypatch.setitem(sys.modules, "manual", module := types.ModuleType("manual"))
    text = page.read_text()
    with skipping_without_extras():
        for block in BLOCK.finditer(text):
            code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
            if code.startswith(">>>"):
                run_session(code, vars(module), page, line)
            else:
                run_program(code, vars(module), page, line, block["printed"])


@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_a_script_runs_and_is_listed(script, scratch, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script])
    with skipping_without_extras():
        runpy.run_path(f"examples/{script}", run_name="__main__")
    assert re.search(r"\d", capsys.readouterr().out)
    assert f"`{script}`" in (ROOT / "examples" / "README.md").read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_every_vector_operation_is_listed():
    manual = (ROOT / "docs" / "kernels.md").read_text()
    assert {name for name in lanes.operations.__all__ if f"`{name}`" not in manual} == {"Vector"}
