"""The `biolanes` command.

Each command is a line of `COMMANDS`, and a module of the same name that is imported only when it is called. The module
has `configure(parser)`, which adds its options, and `run(options)`, which calls the library and prints. It reports bad
input by raising `InputError`.
"""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from biolanes import InputError, __version__

if TYPE_CHECKING:
    from collections.abc import Callable

    from biolanes.cli.options import Parser

_HMMER_COMMANDS = {
    "hmmsearch": "search a sequence database with profile HMMs",
    "hmmscan": "look sequences up in a library of profile HMMs",
    "hmmpress": "prepare a library for scans of few sequences",
    "hmmfetch": "take models out of a library by name or accession",
    "hmmconvert": "write models in another of HMMER's formats",
    "phmmer": "search a protein database with protein sequences",
    "jackhmmer": "search in rounds, each with a model of the last one's hits",
    "nhmmer": "search genomes with DNA or RNA models, alignments or sequences",
    "nhmmscan": "look DNA or RNA sequences up in a library of models",
    "hmmbuild": "make profile HMMs from multiple alignments",
    "hmmalign": "make a multiple alignment with a model as the guide",
    "hmm2search": "search a sequence database with a HMMER2 model",
    "hmm2pfam": "look sequences up in a library of HMMER2 models",
    "link": "put the commands in a folder under HMMER's names",
}
_IMAGING_COMMANDS = {
    "info": "list the series, frames, size and spacing of an image or of a folder's images",
    "reconstruct": "turn raw CT projections or MRI k-space into a volume",
    "denoise": "remove noise and blur from a scan",
    "register": "align one scan with another: rigid, affine, then fluid",
    "apply": "carry an image, labels or points through a saved transform",
    "realign": "undo the motion between the frames of a 4D series",
    "segment": "outline a lesion from a box, a point or a rough mask",
    "assess": "measure tumour response over two or more scans, and write a report",
}
COMMANDS = {
    **_HMMER_COMMANDS,
    "run": "run a pipeline whose calls of HMMER go to warm biolanes processes",
    **_IMAGING_COMMANDS,
    "compare": "score segmentations of a slide against a reference",
    "devices": "show the cores, caches, instruction set and GPUs of this machine, or check a GPU",
    "tune": "measure which linear-algebra method is fastest at each size on this machine",
    "warm": "compile every kernel ahead of use",
}

LINKED = tuple(name for name in COMMANDS if "hmm" in name)
"""The commands that `biolanes link` offers under HMMER's names. Called so, their `options.linked` is true."""

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if sys.platform != "win32" else ()
_M_ARENA_MAX = -8  # from glibc's malloc.h
_parsers: "dict[tuple[str, bool], Parser]" = {}  # A worker of `biolanes run` parses many command lines.


def main() -> NoReturn:
    """Run the command on `sys.argv` as a process of its own, which ends here."""
    if sys.platform == "win32":
        sys.exit("biolanes: error: on Windows, biolanes runs only inside WSL")
    _handle_stops(_end_at_once)
    import argparse
    import ctypes

    _accept_any_text()
    # A short search takes a tenth of a second. OpenBLAS's idle threads, collecting garbage during imports and
    # taking the interpreter apart would add a third to that. Threads are `flow`'s job in any case.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(200_000)
    # Threads allocate in turn, under the GIL. With a heap for each, a long run would hoard a third more memory.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
    argparse._ = str  # type: ignore[attr-defined]  # it has no translations, and takes a millisecond to find that out
    sys.stderr = sys.stderr or io.StringIO()  # None if the caller closed it; print would then use standard output
    status = 1
    atexit.register(lambda: os._exit(status))  # registered first, so it runs after every other handler
    sys.unraisablehook = _unraisable
    try:
        name = os.path.basename(sys.argv[0])
        if name not in LINKED and _IMAGING_COMMANDS.keys() & sys.argv[1:2]:
            import_module(f"{__name__}.imaging").import_nibabel_alone()
        status = run([name, *sys.argv[1:]], linked=True) if name in LINKED else run(sys.argv[1:])
    except KeyboardInterrupt as interruption:
        die_of(interruption.args[0] if interruption.args else signal.SIGINT)
    except BrokenPipeError:
        die_of(signal.SIGPIPE)
    sys.exit(status)


def run(arguments: list[str], linked: bool = False) -> int:
    """Run a command line, without the program's name, in this process and return its exit status."""
    from biolanes.cli import messages

    try:
        try:
            _dispatch(arguments, linked)
        finally:
            print(end="", flush=True)  # `main` skips the interpreter's own flush
    except BrokenPipeError:
        raise
    except Exception as error:
        if (cause := messages.describe(error)) is None:
            raise
        messages.say(f"error: {cause}")
        return 1
    return 0


def _dispatch(arguments: list[str], linked: bool) -> None:
    from biolanes.cli import compiling, messages
    from biolanes.cli.options import Parser

    name = arguments[0] if arguments else "--help"
    own = ("-h", "--help", "--version")
    if name in own and (unknown := [word for word in arguments if word.startswith("-") and word not in own]):
        raise InputError(f"there is no option {unknown[0]} (see `biolanes -h`)")
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print("biolanes", __version__)
    elif name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
    else:
        command = import_module(_module_of(name))
        if not (parser := _parsers.pop((name, linked), None)):
            parser = Parser(name if linked else f"biolanes {name}", COMMANDS[name])
            command.configure(parser)
        words = arguments[1:]
        if name == "run":  # what follows the pipeline's program is that program's
            program = next((at for at, word in enumerate(words) if not word.startswith("-")), len(words))
            words = words[: program + 1]
        options = parser.parse_args(words)
        options.command_line = ["biolanes", *arguments]
        options.linked = linked
        if "help" in options:
            if parser.check_values:
                parser.check_values(options)
            print(options.help, end="")
            return
        _parsers[name, linked] = parser  # -h would have changed it
        if _end_at_once in map(signal.getsignal, _STOPS):
            _handle_stops(terminate)
        # Some pipelines take any text on HMMER's standard error for a failure.
        as_hmmer = linked and not sys.stderr.isatty()
        cores = 1 if name == "warm" else getattr(options, "threads", None)  # `warm` has helpers of its own
        with messages.reporting(getattr(options, "quiet", False), as_hmmer), compiling.on_spare_cores(cores):
            messages.minding_device(command.run, options)


def _module_of(command: str) -> str:
    if command in _HMMER_COMMANDS:
        return f"{__name__}.hmmer.{command}"
    if command in _IMAGING_COMMANDS:
        return f"{__name__}.imaging.{command}"
    return f"{__name__}.pool.run" if command == "run" else f"{__name__}.{command}"


def _accept_any_text() -> None:
    """Let names with any letter be printed, and opened as paths, whatever the locale."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        # Python chooses the encoding of paths as it starts, and only then.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape" if sys.stdout.encoding == "utf-8" else "backslashreplace")


def _overview() -> str:
    width = max(map(len, COMMANDS))
    commands = "".join(f"  {name:{width}}  {summary}\n" for name, summary in COMMANDS.items())
    return (
        "Usage: biolanes COMMAND [options]\n       biolanes --version\n\n"
        f"Commands:\n{commands}\n`biolanes COMMAND --help` lists a command's options."
    )


def _handle_stops(handler: "Callable[[int, object], NoReturn]") -> None:
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _end_at_once(number: int, frame: object) -> NoReturn:
    """While a command is imported there is nothing to clean up, and a library may turn an exception into its own."""
    die_of(number)


def terminate(number: int, frame: object) -> NoReturn:
    """Unwind as Ctrl-C does, so that unfinished output files are removed."""
    raise KeyboardInterrupt(number)


def _unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Repeat an interruption that Python has dropped in a finaliser or a C callback. The compiler is full of both."""
    if not isinstance(event.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(event)
        return
    number = event.exc_value.args[0] if event.exc_value.args else signal.SIGINT
    signal.signal(signal.SIGALRM, lambda *_: terminate(number, None))
    signal.setitimer(signal.ITIMER_REAL, 0.01)


def die_of(number: int) -> NoReturn:
    """End by the signal itself: that is how a calling shell knows to stop its loop, or to stay silent."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the signal may be blocked, and process 1 of a container ignores it
