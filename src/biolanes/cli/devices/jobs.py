"""The jobs of `biolanes devices --check`: one or more for each toolkit that uses a GPU, on inputs that they make."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import imaging, linalg, markov, pathology, protein

_AMINO_ACIDS = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)


class Trial(NamedTuple):
    """A job at one size. `run` takes a device, and gives the arrays that the two sides must agree on."""

    size: str
    run: Callable[[str], Sequence[Any]]


class Scale(NamedTuple):
    """How large an input is to be, and where its files go."""

    factor: int  # about the work, as a multiple of the least
    items: int  # enough for a launch that is worth sending to the GPU
    folder: Path


class Job(NamedTuple):
    name: str
    prepare: Callable[[Scale], Trial]
    largest_factor: int
    tolerance: float = 0.0  # as a share of an array's largest magnitude, where sums are reordered


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def _mutated(consensus: NDArray[np.uint8], identity: float, random: np.random.Generator) -> NDArray[np.uint8]:
    return np.where(random.random(len(consensus)) < identity, consensus, random.choice(_AMINO_ACIDS, len(consensus)))


def _families(scale: Scale, count: int) -> tuple[list[protein.Model], Path, str]:
    """Models, and a file of proteins, one in a hundred of which holds a domain. The text gives their sizes."""
    random = _random()
    consensuses = random.choice(_AMINO_ACIDS, (count, min(24 * scale.factor, 200)))
    alignments = scale.folder / "families.sto"
    with alignments.open("w") as file:
        for number, consensus in enumerate(consensuses):
            rows = (f"member{row} {_mutated(consensus, 0.7, random).tobytes().decode()}\n" for row in range(8))
            file.write(f"# STOCKHOLM 1.0\n#=GF ID family{number}\n{''.join(rows)}//\n")
    lengths = 1 + random.gamma(3, min(8 * scale.factor, 120), scale.items * max(1, scale.factor // 16)).astype(int)
    residues = _AMINO_ACIDS[random.integers(0, 20, lengths.sum(), np.uint8)]
    proteins = scale.folder / "proteins.fa"
    with proteins.open("wb") as file:
        for number, sequence in enumerate(np.split(residues, lengths.cumsum()[:-1])):
            domain = b"" if number % 100 else _mutated(consensuses[number // 100 % count], 0.7, random).tobytes()
            file.write(b">protein%d\n%b%b\n" % (number, sequence.tobytes(), domain))
    return protein.build(alignments, alphabet="amino"), proteins, f"{count} x {len(lengths):,} proteins"


def columns_of(hits: protein.Hits) -> list[NDArray[Any]]:
    return [column for table in (hits.sequences, hits.domains) for _, column in table.items()]


def _hmmsearch(scale: Scale) -> Trial:
    models, proteins, size = _families(scale, min(2 * scale.factor, 128))
    return Trial(size, lambda device: columns_of(protein.search(models, proteins, device=device)))


def _hmm2search(scale: Scale) -> Trial:
    models, proteins, size = _families(scale, 1)
    model = scale.folder / "family.hmm2"
    protein.convert(models, model, format="hmmer2")
    return Trial(size, lambda device: columns_of(protein.hmm2search(model, proteins, T=-20, E=math.inf, device=device)))


def _nhmmer(scale: Scale) -> Trial:
    random = _random()
    bases = np.frombuffer(b"ACGT", np.uint8)
    genes = random.choice(bases, (min(scale.factor, 64), min(60 * scale.factor, 600)))
    genome = bases[random.integers(0, 4, 384 * scale.items * max(1, scale.factor // 16), np.uint8)]
    for number, place in enumerate(random.integers(0, len(genome) - genes.shape[1], 20).tolist()):
        genome[place : place + genes.shape[1]] = genes[number % len(genes)]
    (scale.folder / "genome.fa").write_bytes(b">genome\n%b\n" % genome.tobytes())
    alignments = (
        f"# STOCKHOLM 1.0\n#=GF ID gene{n}\ncopy {row.tobytes().decode()}\n//\n" for n, row in enumerate(genes)
    )
    (scale.folder / "genes.sto").write_text("".join(alignments))
    models = protein.build(scale.folder / "genes.sto", alphabet="dna")
    size = f"{len(genes)} x {len(genome):,} bases"
    return Trial(size, lambda device: columns_of(protein.nhmmer(models, scale.folder / "genome.fa", device=device)))


def _markov(function: Callable[..., Sequence[Any]], per_item: int, scale: Scale) -> Trial:
    random = _random()
    states = 8
    model = [random.dirichlet(np.ones(size), rows) for size, rows in ((states, None), (states, states), (4, states))]
    sequences = random.integers(0, 4, (per_item * scale.items, 2 * scale.factor))
    return Trial(
        "{:,} x {:,} steps".format(*sequences.shape), lambda device: function(*model, sequences, device=device)
    )


def _solve(order: int, per_item: int, scale: Scale) -> Trial:
    count = per_item * scale.items * scale.factor
    matrices = _random().random((count, order, order)) + order * np.eye(order)
    right = _random().random((count, order, 1))
    return Trial(f"{count:,} of order {order}", lambda device: [linalg.solve(matrices, right, device=device)])


def _outlines(scale: Scale) -> Trial:
    count = scale.items
    angles = np.linspace(0, 2 * np.pi, 4 + min(scale.factor, 28), endpoint=False)
    radii = _random().uniform(8, 12, (count, len(angles), 1))
    rings = radii * np.column_stack([np.cos(angles), np.sin(angles)]) + _random().uniform(20, 24, (count, 1, 2))
    polygons = [{"type": "Polygon", "coordinates": [[*ring, ring[0]]]} for ring in rings.tolist()]
    features = [{"type": "Feature", "properties": {}, "geometry": polygon} for polygon in polygons]
    (scale.folder / "outlines.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    outlines = pathology.read(scale.folder / "outlines.geojson")
    pairs = _random().integers(0, count, (2, count * scale.factor))
    return Trial(
        f"{pairs.shape[1]:,} pairs",
        lambda device: [pathology.intersection_area(outlines, outlines, pairs=pairs, device=device)],
    )


def ball_of(side: int, shift: float = 0.0, noise: float = 5.0) -> NDArray[np.float32]:
    x, y, z = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
    ball = 100 + 100 * np.clip(4 - 8 * np.sqrt((x - shift) ** 2 + 1.3 * y**2 + 0.8 * z**2), 0, 1)
    return (ball + _random().normal(0, noise, ball.shape)).astype(np.float32)


def _ball(scale: Scale, **options: float) -> NDArray[np.float32]:
    return ball_of(round(16 * scale.factor ** (1 / 3)), **options)


def _voxels(volume: NDArray[Any]) -> str:
    return " x ".join(map(str, volume.shape))


def _denoise(scale: Scale, **options: Any) -> Trial:
    ball = _ball(scale)
    return Trial(
        _voxels(ball),
        lambda device: [imaging.denoise(ball, noise="gaussian", sigma=5.0, device=device, **options).data],
    )


def _register(scale: Scale) -> Trial:
    fixed = _ball(scale, noise=1.0)
    moving = _ball(scale, shift=0.1, noise=1.0)
    return Trial(_voxels(fixed), lambda device: [imaging.register(fixed, moving, device=device).warped.data])


def _segment(scale: Scale) -> Trial:
    ball = _ball(scale)
    box = [len(ball) // 8] * 3 + [len(ball) * 7 // 8] * 3
    return Trial(_voxels(ball), lambda device: [np.count_nonzero(imaging.segment(ball, box, device=device).data)])


def _ct(scale: Scale) -> Trial:
    ball = (_ball(scale, noise=0.0) - 100) / 1000
    geometry = imaging.Geometry(np.linspace(0, 180, len(ball), endpoint=False), len(ball), len(ball))
    projections = imaging.Projector(geometry).forward(ball)
    return Trial(
        _voxels(ball),
        lambda device: [imaging.reconstruct_ct(projections, geometry=geometry, iterations=2, device=device).data],
    )


JOBS = (
    Job("hmmsearch", _hmmsearch, 1024),
    Job("hmm2search", _hmm2search, 1024),
    Job("nhmmer", _nhmmer, 1024),
    Job("markov.viterbi", partial(_markov, markov.viterbi, 32), 256),
    Job("markov.posteriors", partial(_markov, markov.posteriors, 1), 1024, 1e-12),
    Job("linalg.small", partial(_solve, 3, 32), 256, 1e-12),
    Job("linalg.mid-sized", partial(_solve, 16, 1), 64, 1e-12),
    Job("compare.areas", _outlines, 4096, 1e-10),
    Job("denoise.tv", partial(_denoise, method="tv"), 4096, 1e-3),
    Job("denoise.nlm", partial(_denoise, method="nlm"), 4096, 1e-3),
    Job("denoise.blur", partial(_denoise, blur=1.0), 4096, 1e-2),
    Job("register", _register, 1024, 2e-2),
    Job("segment", _segment, 1024, 1e-2),
    Job("reconstruct.ct", _ct, 4096, 1e-3),
)
