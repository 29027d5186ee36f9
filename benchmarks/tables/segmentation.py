"""The accuracy of `imaging.segment` and `imaging.assess`, beside a plain ellipsoid and the known truth."""

import warnings

import numpy as np
from cases import _imaging_peers as peers
from cases import _weights
from cases._followups import KINDS, RESPONSES, follow_up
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
    """The category of made follow-ups, given the baseline's mask alone."""
    held_out = [case for case in cases(setting.data("imaging/sarcomas").parent) if case.held_out]
    trials = [
        (case, kind, (number + turn) % 2) for number, case in enumerate(held_out) for turn, kind in enumerate(KINDS)
    ]
    trials += [(case, "shrunk", number % 2) for number, case in enumerate(held_out) if len(trials) + number < 204]

    def outcome(trial: tuple[Case, str, int]) -> tuple[str, bool, str]:
        scans, _, in_view = follow_up(*trial)
        return trial[1], in_view, imaging.assess(scans, masks=[trial[0].mask], restore=False).response

    with flow.Runtime():
        outcomes = list(flow.map(outcome, trials))
    groups = {kind.capitalize(): [one for one in outcomes if one[0] == kind] for kind in KINDS}
    groups |= {"All": outcomes, "All that are wholly in view": [one for one in outcomes if one[1]]}
    for title, group in groups.items():
        right = sum(category == RESPONSES[kind] for kind, _, category in group)
        wrong = [category for kind, _, category in group if category not in ("NE", RESPONSES[kind])]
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
