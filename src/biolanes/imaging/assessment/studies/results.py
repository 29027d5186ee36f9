"""The two tables that a study writes: one with a row for each patient, and one for each lesion at each visit."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from biolanes.errors import InputError
from biolanes.files.spreadsheets import as_text
from biolanes.imaging.assessment.folders import LONG_TABLE, SUMMARY

Report = dict[str, Any]
_CATEGORIES = "target_response", "best_response", "confirmed_response"
_SUMS = "baseline_sum_of_diameters_mm", "last_sum_of_diameters_mm"
_SIZES = "recist_diameter_mm", "longest_diameter_mm", "perpendicular_diameter_mm", "volume_ml", "volume_change_percent"
_OF_A_VISIT = "sum_of_diameters_mm", "target_response", "non_target_response", "response"
_SUMMARY_COLUMNS = "patient", "response", *_SUMS, *_CATEGORIES, "flags"
_LONG_COLUMNS = "patient", "visit", "days", "lesion", "kind", "node", "evaluable", *_SIZES, "mask", "confidence"


def tables(outcomes: dict[str, Report | InputError]) -> dict[str, bytes]:
    """The content of each table. The summary comes last, as it stands for a finished run."""
    reports = {name: report for name, report in outcomes.items() if not isinstance(report, InputError)}
    lesions = (row for name, report in reports.items() for row in _lesion_rows(name, report))
    patients = (_patient_row(name, reports.get(name)) for name in outcomes)
    return {
        LONG_TABLE: _csv((*_LONG_COLUMNS, *_OF_A_VISIT, "flags"), lesions),
        SUMMARY: _csv(_SUMMARY_COLUMNS, patients),
    }


def _patient_row(name: str, report: Report | None) -> dict[str, Any]:
    if report is None:
        return {"patient": name, "response": "failed"}
    first, last = (_sum(report["visits"][at]) for at in (0, -1))
    flags = (flag for row in _lesion_rows(name, report) for flag in row["flags"].split())
    sums = {
        column: None if value is None else f"{value:.2f}" for column, value in zip(_SUMS, (first, last), strict=True)
    }
    return report | sums | {"patient": name, "flags": " ".join(sorted(set(flags)))}


def _lesion_rows(name: str, report: Report) -> Iterator[dict[str, Any]]:
    for number, visit in enumerate(report["visits"]):
        shared = visit | {"patient": name, "visit": number, "sum_of_diameters_mm": _sum(visit)}
        seen = [
            one["visits"][number] | {"label": one["label"], "node": one["node"], "kind": _kind(one)}
            for one in report["lesions"]
        ]
        for one in seen + [new | {"kind": "new"} for new in visit["new_lesions"]]:
            unknown = {} if one["evaluable"] else dict.fromkeys(_SIZES)
            yield shared | one | unknown | {"lesion": one["label"], "flags": " ".join(one["flags"] + visit["flags"])}


def _kind(lesion: Report) -> str:
    return "target" if lesion["target"] else "non-target"


def _sum(visit: Report) -> float | None:
    return visit["sum_of_diameters_mm"] if visit["all_targets_measured"] else None


def _csv(columns: tuple[str, ...], rows: Iterable[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    return round(value, 3) if isinstance(value, float) else value
