"""The command as a process: help, signals, pipes, the terminal and what it imports."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

import biolanes
from biolanes import cli
from tests.cli.commands import BIOLANES, MODELS, PROTEINS, hmmsearch


@pytest.fixture(scope="module")
def _compiled():
    assert hmmsearch("-o", os.devnull, "-A", os.devnull, "--tblout", os.devnull, MODELS, PROTEINS) == 0


def test_help_and_version(capsys):
    assert cli.run(["--version"]) == 0
    assert capsys.readouterr().out == f"biolanes {biolanes.__version__}\n"
    assert cli.run(["--help"]) == 0
    overview = capsys.readouterr().out
    for name in cli.COMMANDS:
        assert name in overview
        assert cli.run([name, "--help"]) == 0
        assert f"biolanes {name}" in capsys.readouterr().out


def test_an_unknown_command_exits_with_1():
    done = subprocess.run([*BIOLANES, "hmmserch"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "hmmserch" in done.stderr and "hmmsearch" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.usefixtures("_compiled")
def test_a_signal_ends_the_run_quietly_and_leaves_no_file(tmp_path, number, threads):
    command = [*BIOLANES, "hmmsearch", "--quiet", "--cpu", threads, "--tblout", tmp_path / "hits", MODELS, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL), **pipes) as process:
        process.stdin.write(PROTEINS.read_bytes() * 20)  # it returns once most is read; then the input stalls
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(timeout=30) == -number
        assert (process.stdout.read(), process.stderr.read()) == (b"", b"")
    assert list(tmp_path.iterdir()) == []


def test_an_interruption_inside_a_finaliser_is_not_lost():
    script = """if True:
        import time
        from biolanes import cli
        class Victim:
            def __del__(self):
                raise KeyboardInterrupt
        cli.run = lambda arguments: (Victim() and None, time.sleep(20), 0)[-1]
        cli.main()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@pytest.mark.parametrize("arguments", [["--help"], ["hmmsearch", "--quiet", MODELS, PROTEINS]])
def test_a_closed_pipe_ends_the_run_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*BIOLANES, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("quiet", [False, True])
@pytest.mark.usefixtures("_compiled")
def test_a_terminal_gets_a_progress_bar_unless_quiet(tmp_path, quiet):
    screen, terminal = pty.openpty()
    start = "from biolanes import cli; from biolanes.flow import bars; bars.DELAY = 0; cli.main()"
    command = [sys.executable, "-c", start, "hmmsearch", *["--quiet"] * quiet, MODELS, PROTEINS]
    with (tmp_path / "out").open("wb") as results:
        process = subprocess.Popen(command, stdout=results, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends a terminal with EIO
        while more := file.read(4096):
            shown += more
    assert process.wait() == 0
    assert (tmp_path / "out").read_bytes().endswith(b"[ok]\n") and b"\x1b" not in (tmp_path / "out").read_bytes()
    assert (shown == b"") if quiet else (b"Searching" in shown)


def test_a_warm_search_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *BIOLANES[1:], "hmmsearch", MODELS, PROTEINS]
    *_, done = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"numba", "scipy", "rich", "pandas", "xopen", "threadpoolctl"}


@pytest.mark.parametrize("module", ["argparse", "biolanes.cli.pool.run"])
def test_an_interruption_during_the_imports_ends_the_run_quietly(module):
    program = f"""
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as NumPy reports it") from None

sys.meta_path.insert(0, Interrupting())
signal.signal(signal.SIGINT, signal.default_int_handler)
from biolanes.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "run", "true"], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")
