"""Fits the weights of `segmentation.evidence` to tumours with published outlines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cases._sarcomas import Case, drawn_box

from biolanes.imaging import Volume
from biolanes.imaging.filters import gaussian
from biolanes.imaging.segmentation import shapes
from biolanes.imaging.segmentation.evidence import Cube, Weights, probability
from biolanes.imaging.segmentation.lesion import surroundings
from biolanes.imaging.segmentation.regions import Box, Region, crop

BOXES = ((0.0, False, 2400), (0.1, False, 900), (0.1, True, 700), (0.1, True, 700), (0.1, True, 700))
"""For each box of a case: how far its faces are off, whether by exactly so much, and how many cells are drawn."""
MADE = 40
UNITS = 6
DECAY = 4e-4
STEPS = 5000
BATCH = 512


class Example(NamedTuple):
    """A case in one box: its cues and its true share of lesion at every cell, and the cells that are fitted to."""

    patient: str
    cube: Cube
    cues: np.ndarray
    truth: np.ndarray
    cells: np.ndarray


def made(number: int) -> Case:
    """A lumpy lesion with good contrast, against a neighbour that may look just like it. The sarcomas have few such."""
    random = np.random.default_rng(number)
    shape = (44, 44, 44)

    def field(sigma: float) -> np.ndarray:
        values = gaussian(random.normal(size=shape), sigma)
        return values / values.std()

    places = np.moveaxis(np.indices(shape) - 21.5, 0, -1)
    stretched = places @ (np.eye(3) + 0.2 * random.normal(size=(3, 3)))
    mask = np.linalg.norm(stretched, axis=-1) < 11 + random.uniform(0, 3.5) * field(4)
    way = random.normal(size=3)
    neighbour = places @ way / np.linalg.norm(way) + 2 * field(5) > random.uniform(0, 9)
    inside = 1 + random.uniform(0, 0.25) * field(1.5)
    values = np.where(mask, inside, neighbour * random.choice([1, 1, 2, -1]) + random.uniform(0, 0.2) * field(2))
    values = gaussian(values, 0.5) + random.uniform(0.03, 0.2) * field(0.1)
    return Case(f"made_{number}", Volume(values * random.choice([-1, 1])), mask)


def examples(cases: Sequence[Case]) -> list[Example]:
    """The examples of the cases, and of some made lesions, whose patient is "made"."""
    random = np.random.default_rng(0)
    found = []
    for case in (*cases, *map(made, range(MADE))):
        for error, exactly, count in BOXES:
            box = Box(*drawn_box(case.mask, error, random, exactly))
            outer = surroundings(box, case.scan.shape)
            cube = Cube(Region.of(crop(case.scan, outer)), box.within(outer))
            cells = random.choice(np.flatnonzero(cube.radius < 1.75), count)
            truth = cube.cells_of(case.mask[outer.slices])
            found.append(Example(case.patient, cube, cube.cues().astype(np.float16), truth, cells))
    return found


def fit(chosen: Sequence[Example]) -> Weights:
    """Fits the log odds by Adam with weight decay, and then the confidence by least squares."""
    cues = np.vstack([one.cues.reshape(len(one.cues), -1)[:, one.cells].T for one in chosen], dtype=np.float32)
    truth = np.hstack([one.truth.ravel()[one.cells] for one in chosen])
    mean = cues.mean(axis=0)
    deviation = cues.std(axis=0)
    hidden, biases, output, constant = _adam((cues - mean) / deviation, truth)
    hidden = hidden.T / deviation
    weights = Weights(hidden, biases - hidden @ mean, output, constant, np.zeros(0, np.float32))
    signs = []
    scores = []
    for one in (*chosen[:: len(BOXES)], *chosen[1 :: len(BOXES)]):
        cues = one.cues.astype(np.float32)
        odds = gaussian(weights.odds(cues), shapes.SMOOTHING)
        inside = odds + shapes.BENEFIT > 0
        signs.append(shapes.signs_of(odds, cues, one.cube))
        scores.append(2 * (inside & (one.truth > 0.5)).sum() / (inside.sum() + (one.truth > 0.5).sum()))
    return weights._replace(confidence=np.linalg.lstsq(signs, scores)[0].astype(np.float32))


def _adam(cues: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    hidden, output = (0.15 * random.standard_normal(shape, np.float32) for shape in ((cues.shape[1], UNITS), UNITS))
    biases, constant = (np.zeros(size, np.float32) for size in (UNITS, 1))
    parameters = [hidden, biases, output, constant]
    means, squares = ([np.zeros_like(one) for one in parameters] for _ in range(2))
    for step in range(1, STEPS + 1):
        batch = random.integers(len(cues), size=BATCH)
        units = np.maximum(cues[batch] @ hidden + biases, 0)
        errors = (probability(units @ output + constant) - truth[batch]) / BATCH
        back = np.outer(errors, output) * (units > 0)
        gradients = (
            cues[batch].T @ back + DECAY * hidden,
            back.sum(axis=0),
            errors @ units + DECAY * output,
            errors.sum(),
        )
        for parameter, mean, square, gradient in zip(parameters, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            parameter -= 0.01 * (1 - step / STEPS) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return parameters
