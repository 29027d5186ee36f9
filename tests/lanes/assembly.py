"""Assembles GPU kernels with NVIDIA's ptxas, and says what would make them slow.

python -m tests.lanes.assembly TOOLKIT [WORD]           each variant whose name has the word: registers, problems
python -m tests.lanes.assembly TOOLKIT WORD --sass      their machine code as well, if nvdisasm is installed
"""

import argparse
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from biolanes import lanes
from biolanes.lanes import arguments, catalogue
from biolanes.lanes.link import fingerprint

CAPABILITIES = (75, 90)


def tool(name):
    """A program of the CUDA toolkit, on the path or from NVIDIA's wheels; or None."""
    return shutil.which(name) or shutil.which(name, path=Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin"))


class Assembled(NamedTuple):
    registers: int
    problems: list[str]
    ptx: str
    sass: str


def _asks_for_float64(kernel, recipe):
    declared = any(parameter.dtype == np.float64 for parameter in arguments.leaves(recipe.parameters))
    return declared or "float64" in fingerprint.description(kernel.function)


def assemble(kernel, recipe, *, sass=False):
    try:
        ptx = kernel.build(recipe).decode()
    except lanes.KernelError as error:
        return Assembled(0, [str(error)], "", "")
    with tempfile.TemporaryDirectory() as folder:

        def run(name, *options):
            done = subprocess.run([tool(name), *options], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, f"{name} refuses {kernel.name}: {done.stderr}"
            return done.stdout + done.stderr

        Path(folder, "kernel.ptx").write_text(ptx)
        report = run("ptxas", "-v", f"-arch={recipe.target.processor}", "kernel.ptx", "-o", "kernel.cubin")
        listing = run("nvdisasm", "--print-code", "kernel.cubin") if sass else ""

    def figure(pattern):
        return max(map(int, re.findall(pattern, report)))

    problems = []
    if spilled := figure(r"(\d+) bytes spill"):
        problems.append(f"{spilled} bytes are spilled: too many vectors are alive at once")
    elif local := figure(r"(\d+) bytes stack frame"):
        problems.append(
            f"{local} bytes are in local memory: `registers` have an index that is not known when compiling"
        )
    if re.search(r"\b(add|sub|mul|div|fma|sqrt|setp)[.\w]*\.f64", ptx) and not _asks_for_float64(kernel, recipe):
        problems.append("a scalar has become float64: wrap Python's floats and ints in np.float32")
    return Assembled(figure(r"Used (\d+) registers"), problems, ptx, listing)


def assemble_all(kernels, capability, is_wanted=bool, *, sass=False):
    """The name and the outcome of each variant of the kernels that can run on a GPU."""
    for kernel in kernels:
        for name, recipe in catalogue.recipes(kernel, lanes.cuda_target(capability)) if kernel.portable else ():
            if is_wanted(name):
                yield name, assemble(kernel, recipe, sass=sass)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("toolkit", choices=catalogue.toolkits())
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--sass", action="store_true")
    options = parser.parse_args()
    failed = False
    for capability in CAPABILITIES:
        for name, outcome in assemble_all(
            catalogue.kernels(options.toolkit), capability, lambda name: options.word in name, sass=options.sass
        ):
            print(f"{outcome.sass}sm_{capability} {name}: {outcome.registers} registers", *outcome.problems, sep="; ")
            failed |= bool(outcome.problems)
    raise SystemExit(failed)
