"""`assess_study`: many patients, each a coarse step that reads its own scans.

A step's result is the files that `Assessment.write` makes, which name no patient, path or date. Its checkpoint is
named by a digest, and leaves out the words of warnings.
"""

import json
import os
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, kinds
from biolanes.files.guarding import Guard
from biolanes.files.reading import open_input
from biolanes.files.temporary import blaming_temporary_folder, folder_name
from biolanes.files.writing import Outputs
from biolanes.flow.coarse import distribute_cases
from biolanes.imaging.assessment import folders, recist
from biolanes.imaging.assessment.folders import TABLES
from biolanes.imaging.assessment.pipeline import assess
from biolanes.imaging.assessment.studies import table as study_table
from biolanes.imaging.assessment.studies.results import tables as result_tables
from biolanes.imaging.formats import nifti, nrrd
from biolanes.imaging.formats.kspace import bart_files, bart_stem
from biolanes.imaging.formats.projections import read_settings
from biolanes.imaging.raw import geometry_beside, raw_kind, read_scan
from biolanes.imaging.segmentation.contours import checked_method


def assess_study(
    table: FilePath,
    folder: FilePath,
    *,
    structures: Sequence[str | int] | None = None,
    units: str = "voxels",
    stable_days: float = recist.STABLE_DAYS,
    same_patient: bool = False,
    method: str = "chan-vese",
    start: str = "headers",
    restore: bool = True,
    series: int | str | None = None,
    frame: int | None = None,
    fill_gaps: bool = False,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
) -> dict[str, dict[str, Any] | InputError]:
    """Assess each patient of a table, and write their reports into `folder`, with two tables beside them.

    Args:
        table: CSV, with a row for each scan in the order of the visits. Its columns are patient and scan; box, point or
            mask; and, if wanted, days, node, non-target and progression.
            The other options are those of `assess` and `read`.

    Returns:
        For each patient, what report.json holds, or else the error, which is also warned of.
    """
    patients = study_table.read_table(table)
    tables = [os.path.join(folder, name) for name in TABLES]
    home = os.path.dirname(os.path.abspath(table))
    guard = Guard([table, *(path for rows in patients.values() for path in study_table.paths_in(rows, home))])
    guard.claim_folder("-o", folder)
    for path in tables:
        guard.claim("", path, kinds.TABLE)
    folders.make_folder(folder)
    reading = {"series": series, "frame": frame, "fill_gaps": fill_gaps}
    options: dict[str, Any] = {
        "structures": structures,
        "method": checked_method(method),
        "start": start,
        "restore": restore,
    }
    options |= {"units": units, "stable_days": stable_days, "same_patient": same_patient}

    def arguments_of(name: str) -> tuple[Any, ...]:
        patient = study_table.patient_of(patients[name], home)
        if name.lower() in TABLES:
            raise InputError("that name is kept for a table of the results")
        inputs = [part for path in (*patient.scans, *patient.masks) if path for part in _parts(path)]
        guard.add_inputs(inputs)
        folders.claim_report(guard, os.path.join(folder, name), len(patient.scans))
        scans, masks = (
            [flow.File(path, _parts(path)) if path else None for path in paths]
            for paths in (patient.scans, patient.masks)
        )
        return patient._replace(scans=[], masks=[]), scans, masks, reading, options

    outcomes: dict[str, dict[str, Any] | InputError] = {}
    with (
        flow.Runtime(threads, device, cluster=cluster, resume=resume),
        flow.progress("Assessing", total=len(patients)) as bar,
        closing(distribute_cases(assess_patient, arguments_of, list(patients), private=True)) as results,
    ):
        for path in tables:
            folders.withdraw_summary(path)
        for name, result in zip(patients, results, strict=True):
            own = os.path.join(folder, name)
            if isinstance(result, InputError):
                folders.remove_report(guard, own)
                outcomes[name] = result
                messages = [f"was left out: {result}"]
            else:
                folders.remove_masks(guard, own, len(patients[name]))
                _write(own, result.value)
                outcomes[name] = report = json.loads(result.value["report.json"])
                messages = result.warnings + report["notes"]
            for message in messages:
                warnings.warn(f"patient {name}: {message}", InputWarning, stacklevel=2)
            bar.advance()
    _write(folder, result_tables(outcomes))
    return outcomes


def assess_patient(
    patient: study_table.Patient,
    scan_files: list[flow.File],
    mask_files: list[flow.File | None],
    reading: dict[str, Any],
    options: dict[str, Any],
) -> dict[str, bytes]:
    """Assesses one patient, and returns the content of each file of the report.

    The scans and masks are passed as `flow.File`s, so that a checkpoint depends on their content and not on their
    paths.
    """
    masks = [None if file is None else str(file) for file in mask_files]
    given = patient._replace(scans=list(map(str, scan_files)), masks=masks)._asdict()
    try:
        scans = list(flow.map(lambda path: read_scan(path, **reading), given.pop("scans"), name="read"))
        with warnings.catch_warnings(record=True) as caught:
            result = assess(scans, **given, **options)
    except MemoryError:
        raise InputError("there is not enough memory for these scans") from None
    for each in caught:
        if str(each.message) not in result.notes:  # the report has those
            warnings.warn(each.message, stacklevel=1)
    with blaming_temporary_folder(), tempfile.TemporaryDirectory() as scratch:
        try:
            result.write(scratch)
        except InputError as error:
            raise InputError(f"{folder_name()}: {error}") from error
        return {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}


def _parts(path: str) -> list[str]:
    """All the files of one scan.

    A header may keep its voxels in another file, and raw CT its geometry. A DICOMDIR stands for its folder.
    """
    if os.path.basename(path).upper() == "DICOMDIR":
        return [os.path.dirname(path)]
    if stem := bart_stem(path):
        return bart_files(stem)
    others = [nifti.other_half(path), nifti.mat_file(path) or path]
    if not os.path.isdir(path):
        with open_input(path) as stream:
            if nrrd.recognises(stream.peek(4)):
                others.append(nrrd.data_file(path, stream))
    if (geometry := geometry_beside(path)) and raw_kind(path) == "ct":
        settings = read_settings(geometry)
        others += [
            geometry,
            *(name for key in ("angles", "flat", "dark") if isinstance(name := settings.get(key), str)),
        ]
    return [path, *(other for other in others if other != path and os.path.exists(other))]


def _write(folder: FilePath, files: dict[str, bytes]) -> None:
    """Writes the files in the order given. The reports come after the masks, so a report implies a complete set."""
    folders.make_folder(folder)
    with Outputs() as outputs:
        for name, content in files.items():
            outputs.add("", os.path.join(folder, name)).stream.write(content)
