"""The argument parser, and the options that commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from biolanes import InputError

if TYPE_CHECKING:
    from biolanes import flow


class Parser(argparse.ArgumentParser):
    """An argparse parser whose complaints are one line, like those about any other bad input.

    Programs ask whether an option exists by giving it beside -h. So -h prints nothing here: it leaves the text in
    `options.help`, once the rest of the command line has been accepted.
    """

    def __init__(self, program: str, summary: str) -> None:
        super().__init__(prog=program, description=summary, formatter_class=_Formatter, add_help=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # before Python 3.13, -1e3 was taken for an option
        self.banner = ""  # printed above the help
        self.check_values: Callable[[argparse.Namespace], object] | None = None  # for options that are parsed as text
        self.add_argument("-h", "--help", action=_Help, nargs=0, default=argparse.SUPPRESS, help="show this help")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, surplus = self.parse_known_args(args, namespace)
        if surplus and "help" not in options:
            self.error(f"unrecognized arguments: {' '.join(surplus)}")
        return options

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        self._refuse_unknown_options(args or ())
        return super().parse_known_args(args, namespace)

    def _refuse_unknown_options(self, words: Sequence[str]) -> None:
        """Name an unknown option. argparse would take its value for a file, and then complain of the last file."""
        flags = self._option_string_actions
        for word in words:
            if word == "--" or (self._subparsers and not word.startswith("-")):
                return
            name = word.partition("=")[0]
            if not name.startswith("-") or " " in name or self._negative_number_matcher.match(name):
                continue
            # A long option may be abbreviated, and a short one may have its value attached.
            if name[:2] not in flags and not any(flag.startswith(name) for flag in flags):
                self.error(f"there is no option {name}")

    def format_help(self) -> str:
        return self.banner + super().format_help()

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} -h`)")


class _Help(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, *_: Any, **__: Any) -> None:
        namespace.help = parser.format_help()
        for action in parser._actions:
            action.required = False
        for group in parser._mutually_exclusive_groups:
            group.required = False


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # Asking the terminal for its width would import shutil, and three compression libraries with it, on every run.
        super().__init__(prog, width=100)


def whole_number(least: int) -> Callable[[str], int]:
    """The type of an option that takes an integer of `least` or more."""

    def parse(text: str) -> int:
        try:
            if (value := int(text)) >= least:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs a whole number of at least {least}, not {text!r}")

    return parse


def add_runtime_options(parser: Parser) -> argparse._ArgumentGroup:
    """Add --threads, --device, --trace and --quiet, which every command that computes takes."""
    group = parser.add_argument_group("where and how to run")
    add = group.add_argument
    add("--threads", type=whole_number(1), metavar="N", help="worker threads (default: every core that it may use)")
    add("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--trace", metavar="FILE", help="record the run's steps in a file that Perfetto opens")
    add("--quiet", action="store_true", help="show no progress bar and no notices; warnings remain")
    return group


def add_coarse_options(group: argparse._ArgumentGroup) -> None:
    """Add --cluster and --resume, which the long commands take."""
    add = group.add_argument
    add("--cluster", metavar="ADDRESS", help="a Dask scheduler's address or file, or local:N to start N workers here")
    add("--resume", metavar="DIR", help="keep finished steps in DIR, and carry on from those that are there")


def runtime(options: argparse.Namespace) -> "flow.Runtime":
    """The runtime that the options of `add_runtime_options` ask for."""
    from biolanes import flow

    coarse = {name: getattr(options, name, None) for name in ("cluster", "resume")}
    return flow.Runtime(options.threads, options.device, options.trace, progress=not options.quiet, **coarse)
