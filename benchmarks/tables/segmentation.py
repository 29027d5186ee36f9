"""The accuracy of `imaging.segment` and `imaging.assess`, beside a plain ellipsoid and the known truth."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from cases import _imaging_peers as peers
from cases import _weights
from cases._followups import KINDS, RESPONSES, WAYS, Recipe, follow_up, misleading, usual
from cases._sarcomas import Case, cases, drawn_box
from cases._tumours import lesions
from harness import Rows, Setting, table

from biolanes import InputWarning, flow, imaging
from biolanes.imaging.segmentation.lesion import outline, surroundings
from biolanes.imaging.segmentation.regions import Box, Region, crop

warnings.simplefilter("ignore", InputWarning)  # that a contour may leak

FOLDS = 7
APPEARANCES = {
    "Sharp": {},
    "Dark": {"contrast": -100},
    "Blurred": {"blur": 1.2},
    "Noisy": {"noise": 25},
    "3 mm slices": {"spacing": (0.8, 0.8, 3)},
    "Textured": {"texture": 0.2},
}


class Outcome(NamedTuple):
    recipe: Recipe
    in_view: bool
    category: str


@table(
    "Dice, cross-validated by patient | Scans | Exact box | Faces within 10% | Faces 10% off | "
    "Over 0.15 below the ellipsoid | Under 0.5, unflagged | Over 0.8, flagged"
)
def tumours(setting: Setting) -> Rows:
    """Each real tumour is outlined with weights that were fitted without its patient."""
    known = cases(setting.data("imaging/sarcomas").parent)
    patients = sorted({case.patient for case in known})
    examples = _weights.examples(known)
    weights = [
        _weights.fit([one for one in examples if one.patient not in patients[fold::FOLDS]]) for fold in range(FOLDS)
    ]
    random = np.random.default_rng(setting.seed + 1)

    def scores(case: Case, error: float, exactly: bool) -> tuple[float, float, bool]:
        box = Box(*drawn_box(case.mask, error, random, exactly))
        outer = surroundings(box, case.scan.shape)
        own = weights[patients.index(case.patient) % FOLDS]
        mask, how = outline(Region.of(crop(case.scan, outer)), box.within(outer), "chan-vese", weights=own)
        plain = peers.inscribed(case.mask.shape, np.array(box))
        return lesions.dice(mask, case.mask[outer.slices]), lesions.dice(plain, case.mask), bool(how.cautions)

    found = np.array([[scores(case, *box) for box in ((0, False), (0.1, False), (0.1, True))] for case in known])
    for title, chosen in (("all", found), ("held out", found[[case.held_out for case in known]])):
        dice, plain, flagged = chosen.T
        poor = dice < 0.5
        counts = [
            f"{np.sum(dice[0] < plain[0] - 0.15)}",
            f"{np.sum(poor & (flagged == 0))} of {poor.sum()}",
            f"{flagged[0][dice[0] > 0.8].mean():.0%}",
        ]
        yield [f"biolanes, {title}", len(chosen), *(f"{mean:.3f}" for mean in dice.mean(axis=1)), *counts]
        yield [f"The ellipsoid, {title}", len(chosen), *(f"{mean:.3f}" for mean in plain.mean(axis=1)), "", "", ""]


@table("Follow-ups of held-out patients | Cases | Right | Not evaluable | Wrong | False CR")
def responses(setting: Setting) -> Rows:
    """The category of made follow-ups, given the baseline's mask alone, or a box on the follow-up too."""
    held_out = [case for case in cases(setting.data("imaging/sarcomas").parent) if case.held_out]

    def outcomes(recipes: Iterable[Recipe], boxed: bool = False) -> list[Outcome]:
        def outcome(recipe: Recipe) -> Outcome:
            scans, mask, in_view = follow_up(*recipe)
            boxes = {1: lesions.box_of(mask if mask.any() else recipe.case.mask)} if boxed else {}
            result = imaging.assess(scans, masks=[recipe.case.mask], followup_boxes=boxes, restore=False)
            return Outcome(recipe, in_view, result.response)

        return list(flow.map(outcome, recipes))

    with flow.Runtime():
        plain = outcomes(usual(held_out))
        hard = outcomes(misleading(held_out))
        undecided = [one for one in (*plain, *hard) if one.in_view and one.category == "NE"]
        boxed = outcomes((one.recipe for one in undecided), boxed=True)
    groups = {kind.capitalize(): [one for one in plain if one.recipe.kind == kind] for kind in KINDS}
    groups |= {"All of those": plain, "All of those that are wholly in view": [one for one in plain if one.in_view]}
    groups |= {f"Changed {way}": [one for one in hard if one.recipe.way == way] for way in WAYS[2:]}
    groups["Not evaluable above, then boxed: gone"] = [one for one in boxed if one.recipe.kind == "gone"]
    groups["Not evaluable above, then boxed: present"] = [one for one in boxed if one.recipe.kind != "gone"]
    for title, group in groups.items():
        right = sum(one.category == RESPONSES[one.recipe.kind] for one in group)
        wrong = [one.category for one in group if one.category not in ("NE", RESPONSES[one.recipe.kind])]
        yield [title, len(group), right, len(group) - right - len(wrong), len(wrong), wrong.count("CR")]


@table(" | ".join(["Volume error", "Share of box", *APPEARANCES, "Box twice as wide"]))
def shapes(setting: Setting) -> Rows:
    """Made lesions of awkward shapes, with good contrast."""
    for name in lesions.SHAPES:
        errors = []
        for options, widening in [*((options, 0) for options in APPEARANCES.values()), ({}, 0.5)]:
            scan, mask = lesions.lesion(name, **options)
            found = imaging.segment(scan, lesions.box_of(mask, widening)).data
            errors.append(f"{found.sum() / mask.sum() - 1:+.0%}")
        box = lesions.box_of(mask)
        yield [name, f"{mask.sum() / np.prod(box[3:] - box[:3]):.2f}", *errors]
