"""`biolanes hmm2search` and `hmm2pfam` beside HMMER 2.3.2 (Debian's hmmer2), as a Markdown table.

    python benchmarks/hmmer2.py [--data FOLDER] [--also MODEL SEQUENCES] [CASE ...]

Every figure is of a whole process with `--cpu 1` and the full output, alignments included. HMMER runs once, and the
best of biolanes's runs counts. The exit status is 1 if a line differs, or if a search that takes HMMER five seconds or
more misses the target.
"""

import argparse
import lzma
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATABASE, PROTEOME, ONE = "seq/uniprot20k.fa", "seq/prodigal_proteome.faa", "seq/7LESS_DROME"
TARGET, LONG_SECONDS, RUNS = 30, 5, 3
CASES = {
    "short": ("hmm2search", "hmm2/class1.hmm2", DATABASE),
    "medium": ("hmm2search", "hmm2/Thioesterase.hmm2", DATABASE),
    "long": ("hmm2search", "hmm2/trp_5_FDH.hmm2", DATABASE),
    "many-hits": ("hmm2search", "hmm/Pkinase.hmm", DATABASE),
    "avx2": ("hmm2search", "hmm2/Thioesterase.hmm2", DATABASE),
    "one-protein": ("hmm2pfam", "hmm/pfam179.hmm", ONE),
    "few-proteins": ("hmm2pfam", "hmm/pfam179.hmm", "seq/globins45.fa"),
    "all-hit": ("hmm2pfam", "hmm2/RREFam.hmm2", PROTEOME),
    "forward": ("hmm2search", "--forward", "hmm2/Thioesterase.hmm2", PROTEOME),
}
BIOLANES = [sys.executable, "-m", "biolanes"]


def unpack(data: Path, name: str, scratch: Path) -> Path:
    """HMMER 3's models are converted."""
    path = scratch / Path(name).name
    if not path.exists():
        path.write_bytes(lzma.decompress((data / f"{name}.xz").read_bytes()))
        if path.suffix == ".hmm":
            path.write_bytes(subprocess.check_output([*BIOLANES, "hmmconvert", "-2", path]))
    return path


def measure(command: list[object], output: Path, **variables: str) -> tuple[float, Counter[bytes]]:
    """Seconds, and the lines of the output. Two name the program, and Debian's build prints nonsense in another."""
    with output.open("wb") as file:
        started = time.perf_counter()
        subprocess.run([str(word) for word in command], stdout=file, check=True, env=os.environ | variables)
        seconds = time.perf_counter() - started
    lines = output.read_bytes().split(b"\n")
    return seconds, Counter(line for line in lines[:2] + lines[4:] if b"P(chi-square)" not in line)


def compare(case: str, program: str, arguments: list[object], scratch: Path, device: str) -> bool:
    command, variables = [program, "--cpu", 1, *arguments], {"BIOLANES_ISA": "avx2"} if case == "avx2" else {}
    theirs, wanted = measure(command, scratch / "output")
    runs = [
        measure([*BIOLANES, *command, "--device", device], scratch / "output", **variables) for _ in range(1 + RUNS)
    ]
    ours, found = min(seconds for seconds, _ in runs), runs[0][1]
    different = max((wanted - found).total(), (found - wanted).total())
    job = " ".join([program, *(Path(str(word)).stem for word in arguments)])
    print(f"| {case} | {job} | {theirs:.2f} | {ours:.3f} | {theirs / ours:.0f}x | {different} of {wanted.total():,} |")
    has_target = program == "hmm2search" and case not in ("avx2", "forward") and theirs >= LONG_SECONDS
    return not different and (theirs / ours >= TARGET or not has_target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data" / "protein")
    parser.add_argument("--also", nargs=2, action="append", default=[], metavar=("MODEL", "SEQUENCES"))
    parser.add_argument("--device", default="auto", help="passed to biolanes")
    options, met = parser.parse_args(), []
    print("| Case | Job | HMMER, s | biolanes, s | Ratio | Lines that differ |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases or CASES:
            program, *switches, models, sequences = CASES[case]
            files = [unpack(options.data, name, Path(folder)) for name in (models, sequences)]
            met.append(compare(case, program, [*switches, *files], Path(folder), options.device))
        met += [compare("also", "hmm2search", files, Path(folder), options.device) for files in options.also]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
