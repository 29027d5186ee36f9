"""The `biolanes` command.

Each command is a module of this package, imported only when it is called, and a line of `COMMANDS`. The module has
`configure(parser)`, which adds its options, and `run(options)`, which calls the library and prints. It reports bad
input by raising `InputError`.
"""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from biolanes import InputError, __version__

COMMANDS = {
    "hmmsearch": "search a sequence database with profile HMMs",
    "devices": "show the cores, caches, instruction set and GPUs of this machine",
    "warm": "compile every kernel ahead of use",
}


def main() -> NoReturn:
    """Run the command on `sys.argv` as a process of its own, which ends here."""
    # A short search takes a tenth of a second. OpenBLAS's idle threads, collecting garbage during imports and
    # taking the interpreter apart would add a third to that. Threads are `flow`'s job in any case.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(200_000)
    status = 1
    atexit.register(lambda: os._exit(status))  # registered first, so it runs after every other handler
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt as interruption:
        _die_of(signal.SIGTERM if signal.SIGTERM in interruption.args else signal.SIGINT)
    except BrokenPipeError:
        _die_of(signal.SIGPIPE)
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command line, without the program's name, in this process and return its exit status."""
    from biolanes.cli import messages

    try:
        try:
            _dispatch(arguments)
        except SystemExit as finished:  # how argparse ends after --help
            if finished.code:
                raise
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (InputError, OSError, MemoryError, ModuleNotFoundError) as error:
        messages.say(f"error: {messages.describe(error)}")
        return 1
    return 0


def _dispatch(arguments: list[str]) -> None:
    from biolanes.cli import messages
    from biolanes.cli.options import Parser

    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print("biolanes", __version__)
    elif name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
    else:
        command = import_module(f"{__name__}.{name}")
        parser = Parser(f"biolanes {name}", COMMANDS[name])
        command.configure(parser)
        options = parser.parse_args(arguments[1:])
        options.command_line = ["biolanes", *arguments]
        with messages.reporting(quiet=getattr(options, "quiet", False)):
            command.run(options)


def _overview() -> str:
    width = max(map(len, COMMANDS))
    commands = "".join(f"  {name:{width}}  {summary}\n" for name, summary in COMMANDS.items())
    return (
        "Usage: biolanes COMMAND [options]\n       biolanes --version\n\n"
        f"Commands:\n{commands}\n`biolanes COMMAND --help` lists a command's options."
    )


def _terminate(number: int, frame: object) -> NoReturn:
    """Unwind as Ctrl-C does, so that unfinished output files are removed."""
    raise KeyboardInterrupt(number)


def _die_of(number: int) -> NoReturn:
    """End by the signal itself: that is how a calling shell knows to stop its loop, or to stay silent."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the signal may be blocked, and process 1 of a container ignores it
