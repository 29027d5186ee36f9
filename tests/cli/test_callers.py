"""What programs that call the commands rely on: probes with -h, a silent standard error, limits and locales."""

import json
import os
import resource
import subprocess
import sys
import warnings

import pytest

from biolanes import InputWarning, cli
from biolanes.cli.hmmer import hmmpress
from biolanes.lanes import notices
from tests.cli.commands import BIOLANES, MODELS, PROTEINS, hmmer, hmmsearch, rows

EVERY_COMMAND = pytest.mark.parametrize("command", [*cli.COMMANDS, "reconstruct ct", "reconstruct mri"])


@EVERY_COMMAND
@pytest.mark.parametrize("words", ["-h --no_such 1", "--no_such=1 --help", "--no_such 10 first second", "--no_such"])
def test_an_unknown_option_is_named_and_nothing_else_is(command, words, capfd):
    assert cli.run([*command.split(), *words.split()]) == 1
    assert capfd.readouterr() == ("", f"biolanes: error: there is no option --no_such (see `biolanes {command} -h`)\n")


@pytest.mark.parametrize("first", ["-h", "--version"])
def test_the_overview_refuses_an_unknown_option_too(first):
    assert cli.run([first, "--no_such"]) == 1


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-h --cpu 1", 0),
        ("-E1e-3 -T -5 -h", 0),
        ("-h --tbl x a b c d", 0),
        ("-h -- --no_such", 0),
        ("-h -j", 1),
        ("-h -E", 1),
        ("-h -E many", 1),
        ("-h --cut_ga --cut_tc", 1),
    ],
)
def test_help_succeeds_only_beside_options_that_a_search_takes(words, status, capfd):
    assert cli.run(["hmmsearch", *words.split()], linked=True) == status
    assert capfd.readouterr().out.startswith("# hmmsearch :: ") == (status == 0)


def test_help_still_marks_what_is_required(capfd):
    assert cli.run(["reconstruct", "ct", "-h"]) == 0
    usage = capfd.readouterr().out.partition("\n\n")[0]
    assert "-o VOLUME" in usage and "[-o VOLUME]" not in usage


@pytest.mark.parametrize("name", ["hmmalign", "hmmconvert", "hmmfetch", "hmmpress"])
def test_a_tagline_that_heads_no_output_is_not_hmmers(name, capfd):
    assert cli.run([name, "-h"], linked=True) == 0
    assert hmmer(name, "-h").decode().splitlines()[0].partition(" :: ")[2] not in capfd.readouterr().out


@pytest.mark.parametrize(("linked", "terminal", "lines"), [(True, False, 0), (True, True, 2), (False, False, 2)])
def test_only_a_pipeline_that_calls_hmmer_is_spared_notices_and_warnings(linked, terminal, lines, capfd, monkeypatch):
    def talk(options):
        notices.announce("compiling")
        warnings.warn("odd", InputWarning, stacklevel=1)

    monkeypatch.setattr(hmmpress, "run", talk)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert cli.run(["hmmpress", "models"], linked=linked) == 0
    assert capfd.readouterr().err.count("\n") == lines


def test_a_missing_key_is_passed_over_in_silence_as_hmmer_does(tmp_path, capfd):
    (keys := tmp_path / "keys").write_text("Pkinase\nabsent\n")
    assert cli.run(["hmmfetch", "-f", str(MODELS), str(keys)], linked=True) == 0
    assert capfd.readouterr() == (hmmer("hmmfetch", "-f", MODELS, keys).decode(), "")


@pytest.mark.parametrize(("text", "warning"), [("", "no sequences"), ("Table 1: kinases\n>a\nMKVLHEWFPQ\n", "title")])
def test_a_pipeline_hears_of_input_that_would_have_stopped_hmmer(text, warning, tmp_path, capfd):
    (targets := tmp_path / "targets.fa").write_text(text)
    assert cli.run(["hmmsearch", str(MODELS), str(targets)], linked=True) == 0
    assert warning in capfd.readouterr().err
    with pytest.raises(subprocess.CalledProcessError):
        hmmer("hmmsearch", MODELS, targets)


def test_a_coarse_step_passes_such_a_warning_on(tmp_path, capfd):
    (targets := tmp_path / "targets.fa").write_text("Table 1: kinases\n>a\nMKVLHEWFPQ\n")
    assert hmmsearch("--resume", tmp_path / "steps", MODELS, targets) == 0
    assert capfd.readouterr().err.count("skipped the title") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems don't enforce these limits")
@pytest.mark.parametrize("stack", [8 << 20, 2 << 30], ids=["few threads fit", "no thread fits"])
def test_a_search_goes_on_with_the_threads_that_fit_in_memory(stack, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (stack, stack))
        resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))

    if 0 <= resource.getrlimit(resource.RLIMIT_STACK)[1] < stack:
        pytest.skip("the stack may not be this large")
    assert hmmsearch("--cpu", 2, "-o", os.devnull, "--tblout", tmp_path / "free", MODELS, PROTEINS) == 0
    command = [*BIOLANES, "hmmsearch", "--cpu", "256", "--tblout", tmp_path / "limited", MODELS, PROTEINS]
    subprocess.run(command, capture_output=True, check=True)  # so many threads use other kernels, which this compiles
    done = subprocess.run(command, capture_output=True, preexec_fn=limit, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    limited, free = (rows((tmp_path / name).read_bytes().splitlines()) for name in ("limited", "free"))
    assert limited == free != []


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (RuntimeError("can't start new thread"), "ulimit -u"),
        (ImportError("libblas.so: failed to map segment from shared object"), "ulimit -v"),
        (MemoryError(), "not enough memory"),
    ],
)
def test_a_limit_that_a_library_meets_is_one_line(cause, words, capfd, monkeypatch):
    def fail(options):
        raise ImportError("a page\nof advice") from cause

    monkeypatch.setattr(hmmpress, "run", fail)
    assert cli.run(["hmmpress", "models"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert words in line


ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize(("locale", "shown"), [(ASCII_LOCALE, "Nécrose"), ({"PYTHONIOENCODING": "ascii"}, r"N\xe9c")])
def test_a_class_name_is_printed_in_any_locale(locale, shown, tmp_path):
    outline = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}
    path = tmp_path / "é.geojson"
    path.write_text(json.dumps({"type": "Feature", "geometry": outline, "properties": {"class": "Nécrose"}}))
    command = [*BIOLANES, "compare", "--quiet", path, path, "--metrics", "classes"]
    done = subprocess.run(command, capture_output=True, env=os.environ | locale)
    assert (done.returncode, done.stderr) == (0, b"")
    assert shown in done.stdout.decode()


def test_a_key_is_found_in_an_ascii_locale(tmp_path):
    (library := tmp_path / "é.hmm").write_bytes(MODELS.read_bytes().replace(b"NAME  Pkinase\n", "NAME  é\n".encode()))
    done = subprocess.run([*BIOLANES, "hmmfetch", library, "é"], capture_output=True, env=os.environ | ASCII_LOCALE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "NAME  é\n" in done.stdout.decode()
