"""Pipelines that call HMMER, with HMMER 3.4 on their PATH and under `biolanes run`. Times are of the whole pipeline."""

import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from cases._hmmer import DATABASE, MANY, PROTEOME, Libraries, content, hmmer, texts_of
from harness import BIOLANES, DIFFERS, Outcome, Process, Rows, Setting, Trial, checked, compete, measure, table

_LOOP = 'for model in "$1"/*.hmm; do hmmsearch --cpu 1 -o /dev/null --domtblout "$3/${model##*/}" "$model" "$2"; done'
_ALPHAFOLD = "-o /dev/null --noali --F1 0.0005 --F2 5e-05 --F3 5e-07 -N 1 -E 0.0001 --incE 0.0001"
_KO_HEADER = "knum threshold score_type profile_type F-measure nseq nseq_used alen mlen eff_nseq re/pos definition"
_DATABASE_BYTES = 10**9
_CODONS = dict(
    zip(
        "ACDEFGHIKLMNPQRSTVWY",
        "GCN TGY GAY GAR TTY GGN CAY ATY AAR CTN ATG AAY CCN CAR CGN TCN ACN GTN TGG TAY".split(),  # noqa: SIM905
        strict=True,
    )
)


def both(scratch: Path, name: str, pipeline: Callable[[Path], list[object]], read: Callable[[Path], object]) -> Trial:
    """`pipeline` gives the command that writes into a folder, and `read` the results in it."""

    def process(start: list[object], folder: Path) -> Process:
        fresh = ["sh", "-c", 'rm -rf "$0" && mkdir "$0" && exec "$@"', folder]
        return Process([*fresh, *start, *pipeline(folder)], lambda: read(folder))

    peer = process(["env", f"PATH={hmmer('hmmsearch').parent}:{os.environ['PATH']}"], scratch / f"{name}-hmmer")
    ours = process([BIOLANES, "run", "--"], scratch / f"{name}-biolanes")
    return Trial(ours, {"HMMER": peer}, lambda our, their: bool(our) and our == their)


def model_files(inputs: Libraries) -> list[Path]:
    """Each model in a file of its own, under a name such as KOfam's."""
    folder = inputs.setting.scratch / "profiles"
    folder.mkdir(exist_ok=True)
    paths = []
    for number, text in enumerate(inputs.real(MANY)().read_text().split("\n//\n")[:-1]):
        version, _, rest = text.split("\n", 2)
        paths.append(folder / f"K{number:05}.hmm")
        paths[-1].write_text(f"{version}\nNAME  {paths[-1].stem}\n{rest}\n//\n")
    return paths


@table("One process for each of 179 models | HMMER (ms a call) | biolanes run (ms a call) | Result")
def loops(setting: Setting) -> Rows:
    inputs = Libraries(setting)
    models = model_files(inputs)

    def looped(sequences: Path) -> Outcome:
        def pipeline(folder: Path) -> list[object]:
            return ["sh", "-ec", _LOOP, "loop", models[0].parent, sequences, folder]

        trial = both(setting.scratch, "loop", pipeline, lambda out: [content(out / path.name) for path in models])
        return compete(trial, rounds=setting.rounds)

    def each(outcome: Outcome) -> list[float]:
        return [round(1000 * seconds / len(models), 1) for seconds in (outcome.peers["HMMER"], outcome.ours)]

    outcome = looped(inputs.real(PROTEOME)())
    yield ["Against a proteome", *each(outcome), outcome.verdict(2)]
    outcome = looped(inputs.drawn(10)())
    theirs, ours = each(outcome)
    verdict = checked(f"{ours - theirs:+.1f} ms", ours - theirs <= 10, "+10 ms")
    yield ["Against ten proteins", theirs, ours, verdict if outcome.agree else DIFFERS]


@table("KofamScan | HMMER (s) | biolanes (s) | Gain")
def kofamscan(setting: Setting) -> Rows:
    """Needs KofamScan's `exec_annotation`, Ruby and GNU parallel on the PATH."""
    if not (program := shutil.which("exec_annotation")):
        return
    inputs = Libraries(setting)
    models = model_files(inputs)
    proteome = inputs.real(PROTEOME)()
    ko_list = setting.scratch / "ko_list"
    kinds = [f"{20 + n / 3:.2f}\t{('full', 'domain')[n % 2]}" if n % 9 else "-\t-" for n in range(len(models))]
    entries = [f"{path.stem}\t{kind}\tall" + "\t1" * 7 + "\ta family" for path, kind in zip(models, kinds, strict=True)]
    ko_list.write_text("\n".join([_KO_HEADER.replace(" ", "\t"), *entries, ""]))

    def pipeline(folder: Path) -> list[object]:
        options = ["-p", models[0].parent, "-k", ko_list, "--cpu", setting.threads, "-f", "detail-tsv"]
        return [program, *options, "--tmp-dir", folder / "tmp", "-o", folder / "genes", proteome]

    def read(folder: Path) -> list[str]:
        return sorted((folder / "genes").read_text().splitlines())

    outcome = compete(both(setting.scratch, "kofam", pipeline, read), rounds=setting.rounds)
    yield ["Under `biolanes run`", *outcome.seconds(), outcome.verdict(1)]
    assigned = {tuple(line.split("\t")[1:3]) for line in read(setting.scratch / "kofam-hmmer") if line[0] == "*"}
    hits = setting.scratch / "hits"
    words = ["hmmsearch", "-o", os.devnull, "--tblout", hits, "--thresholds", ko_list, models[0].parent, proteome]
    seconds = min(measure([BIOLANES, *words]).seconds for _ in range(2))
    found = {tuple(line.split()[0:3:2]) for line in content(hits).decode().splitlines()}
    alone = Outcome(seconds, outcome.peers, bool(found) and found == assigned)
    yield ["Replaced by `--thresholds`", *alone.seconds(), alone.verdict()]


def homologues(inputs: Libraries, size: int) -> Path:
    """Copies of real proteins, in each of which a third of the residues are replaced at random."""
    import numpy as np

    path = inputs.setting.scratch / "homologues.fa"
    texts = texts_of(inputs.real(DATABASE)()).values()
    text = np.frombuffer("".join(f">#####_{n} 0\n{each}\n" for n, each in enumerate(texts)).encode(), np.uint8)
    residues = np.flatnonzero(text >= ord("A"))
    residues = residues[text[residues] <= ord("Z")]
    draw = np.random.default_rng(inputs.setting.seed)
    with path.open("wb") as file:
        for number in range(-(-size // len(text))):
            copy = text.copy()
            places = residues[draw.integers(3, size=len(residues), dtype=np.uint8) == 0]
            copy[places] = np.roll(text[places], draw.integers(len(places)))
            file.write(copy.tobytes().replace(b"#####", b"%05d" % number))
    return path


@table("Query (residues) | Rows | HMMER (s) | biolanes (s) | Gain")
def alphafold(setting: Setting) -> Rows:
    """AlphaFold 3's jackhmmer command on one thread. HMMER is run once, since it takes so long."""
    inputs = Libraries(setting)
    database = homologues(inputs, _DATABASE_BYTES)
    proteins = texts_of(inputs.real(PROTEOME)()).values()
    query = setting.scratch / "query.fa"
    theirs, ours = (setting.scratch / name for name in ("hmmer.sto", "biolanes.sto"))
    for length in 100, 300, 1000:
        nearest = sorted(proteins, key=lambda text: abs(len(text) - length))[setting.seed].rstrip("*")
        query.write_text(f">query\n{nearest}\n")
        command = [BIOLANES, "jackhmmer", *_ALPHAFOLD.split(), "--cpu", 1, "--seq_limit", 10_000, "-A", ours, query]
        seconds = min(measure([*command, database]).seconds for _ in range(setting.rounds))
        peer = measure([hmmer("jackhmmer"), *_ALPHAFOLD.split(), "--cpu", 0, "-A", theirs, query, database])
        our_rows, their_rows = (aligned_rows(path) for path in (ours, theirs))
        targets = {name.partition(b"/")[0] for name, _ in our_rows[1:]}
        agree = our_rows == their_rows[: len(our_rows) if len(targets) == 10_000 else None]
        outcome = Outcome(seconds, {"HMMER": peer.seconds}, agree)
        yield [len(nearest), f"{len(our_rows):,}", *outcome.seconds(), outcome.verdict(6)]


def aligned_rows(path: Path) -> list[tuple[bytes, bytes]]:
    """Each row's name and residues. Its gaps depend on which other rows there are."""
    rows: dict[bytes, bytes] = {}
    for line in path.read_bytes().splitlines():
        if line[:1] not in b"#/":
            name, letters = line.split()
            rows[name] = rows.get(name, b"") + letters.replace(b"-", b"")
    return list(rows.items())


def contig(proteins: list[str]) -> str:
    """Genes for these proteins, each after a ribosome binding site, with codons and spacers drawn at random."""
    draw = random.Random(1)
    parts = []
    for text in proteins:
        gene = "".join(_CODONS.get(letter, "") for letter in text[1:])
        parts.append(f"{'N' * 60}TAAGGAGGTAAAACATG{gene}TAA")
    bases = {"N": "ACGT", "Y": "CT", "R": "AG"}
    return ">contig\n" + "".join(draw.choice(bases.get(code, code)) for code in "".join(parts)) + "\n"


@table("Genes | Named by hmmscan | HMMER (s) | biolanes run (s) | Gain")
def prokka(setting: Setting) -> Rows:
    """Debian's Prokka, with the 179 models as its library. Its GFF, tables and proteins must be the same."""
    inputs = Libraries(setting)
    proteins = list(texts_of(inputs.real(PROTEOME)()).values())
    genome = setting.scratch / "contig.fa"
    genome.write_text(contig(proteins))
    library = setting.scratch / "prokka"
    for part in "hmm", "cm", "kingdom/Bacteria":
        (library / part).mkdir(parents=True)
    for name in "sprot", "IS", "AMR":  # Debian's package lacks these, and one protein leaves the rest to hmmscan
        shutil.copy(inputs.made("one.fa", lambda _: proteins[:1])(), library / "kingdom" / "Bacteria" / name)
    for name in "Archaea", "Bacteria", "Viruses":  # RNA families, which are set up but not searched
        (library / "cm" / name).symlink_to("/usr/share/prokka/db/cm/Archaea")
    shutil.copy(inputs.real(MANY)(), library / "hmm" / "library.hmm")
    measure([BIOLANES, "run", "prokka", "--quiet", "--dbdir", library, "--setupdb"])

    def pipeline(folder: Path) -> list[object]:
        options = ["--quiet", "--force", "--cpus", setting.threads, "--norrna", "--notrna", "--prefix", "p"]
        return ["prokka", "--dbdir", library, *options, "--outdir", folder, genome]

    def read(folder: Path) -> list[str]:
        return [(folder / f"p.{ending}").read_text() for ending in ("gff", "tbl", "tsv", "faa")]

    outcome = compete(both(setting.scratch, "prokka", pipeline, read), rounds=setting.rounds)
    features = read(setting.scratch / "prokka-biolanes")[0]
    yield [features.count("\tCDS\t"), features.count("protein motif:library"), *outcome.seconds(), outcome.verdict(1)]
