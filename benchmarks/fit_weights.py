"""Fits the weights that outline a lesion, and those that judge a match on a follow-up.

python benchmarks/fit_weights.py outline|match FOLDER

FOLDER holds `sarcomas` and `tumours`. The first rewrites segmentation/weights.json, from every patient. The second
prints `WEIGHTS` for assessment/following/search.py, from the patients that are not held out.
"""

import json
import sys
import warnings
from importlib import resources
from pathlib import Path

import numpy as np
from cases import _weights
from cases._followups import Recipe, follow_up, usual
from cases._sarcomas import Case, cases

from biolanes import InputWarning, flow
from biolanes.imaging.assessment.alignment import align
from biolanes.imaging.assessment.following import search
from biolanes.imaging.assessment.measures import to_ras

RIDGE = 0.05


def fit_outline(known: list[Case]) -> None:
    weights = _weights.fit(_weights.examples(known))
    lines = (
        f'"{name}": {json.dumps(values.astype(float).round(4).tolist())}' for name, values in weights._asdict().items()
    )
    text = "{\n" + ",\n".join(lines).replace("], [", "],\n  [") + "\n}\n"
    Path(str(resources.files("biolanes.imaging.segmentation") / "weights.json")).write_text(text)


def judged_matches(recipe: Recipe) -> list[tuple[list[float], bool]]:
    """The cues of each match in a made follow-up, and whether it is right. Near misses are left out."""
    case = recipe.case
    (before, after), truth, _ = follow_up(*recipe)
    alignment = align(before, after, "headers")
    scans = search.Scan(before), before.with_data(case.mask), search.Scan(after, alignment.gain)
    searching = search.Search(*scans, alignment.transform)
    # Every candidate is taken, so the fit does not depend on the weights that it replaces.
    matches = [match for match in (*searching.in_place(), *searching.elsewhere()) if match.in_view > 0.5]
    if not truth.any():
        return [(match.cues, False) for match in matches]
    was, now = (to_ras(np.argwhere(mask), before.affine).mean(axis=0) for mask in (case.mask, truth))
    scale = (truth.sum() / case.mask.sum()) ** (1 / 3)
    radius = (truth.sum() * before.voxel_ml * 1000 / (4 / 3 * np.pi)) ** (1 / 3)
    errors = [
        max(abs(np.log(match.scale / scale)) / 0.1, np.linalg.norm(to_ras(was, match.transform) - now) / (0.3 * radius))
        for match in matches
    ]
    return [(match.cues, error < 1) for match, error in zip(matches, errors, strict=True) if not 1 <= error < 2]


def fit_match(known: list[Case]) -> None:
    tuning = [case for case in known if not case.held_out]
    recipes = [recipe for recipe in usual(tuning) if recipe.kind != "out of view"]
    rows = [row for found in flow.map(judged_matches, recipes) for row in found]
    cues, right = (np.array(column, float) for column in zip(*rows, strict=True))
    weights = np.zeros(cues.shape[1])
    for _ in range(25):  # Newton's method
        chances = 0.5 + 0.5 * np.tanh(cues @ weights / 2)
        curvature = (cues.T * (chances * (1 - chances))) @ cues + RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, cues.T @ (right - chances) - RIDGE * weights)
    print("WEIGHTS =", tuple(weights.round(2).tolist()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", InputWarning)  # that a changed lesion makes an alignment doubtful
    with flow.Runtime():
        {"outline": fit_outline, "match": fit_match}[sys.argv[1]](cases(Path(sys.argv[2])))
