"""Assessing the patients of a table."""

import contextlib
import csv
import gzip
import io
import json
import random
import resource
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.flow import coarse
from biolanes.imaging.assessment.studies import table as study_table
from biolanes.imaging.assessment.studies.running import _parts
from tests.flow import spread
from tests.imaging.lesions import lesion

TABLE = """patient,scan,mask,box,days
Ames,scans/ames_0.nii,,8 8 8 24 24 24,
Ames,scans/ames_1.nii,,,90
Bloggs,scans/bloggs_0.nii,scans/bloggs_mask.nii,,0
Bloggs,scans/bloggs_1.nii,,,30
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for name, growth in ("ames", 1.3), ("bloggs", 0.6):
        for visit, scale in enumerate((1, growth)):
            scan, mask = lesion("ball", (2, 2, 2), side=64, scale=scale, seed=visit, noise=4)
            scan.data[0, 0, 0] = np.nan  # for a warning that names the file
            imaging.write(scan, f"scans/{name}_{visit}.nii")
            if not visit:
                imaging.write(imaging.Volume(mask.astype(np.uint8), scan.affine), f"scans/{name}_mask.nii")
    Path("study.csv").write_text(TABLE)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_on_a_cluster_and_resumed_without_identifiers(study, cluster, tmp_path, capsys):
    def run(**options):
        shutil.rmtree("out", ignore_errors=True)
        assert cli.run(["assess", "--study", "study.csv", "-o", "out", *spread.flags(options)]) == 0
        return files("out")

    found = spread.check(run, cluster, tmp_path / "steps", 2)
    said = capsys.readouterr().err
    assert said.count("bloggs_0.nii") == 2
    assert said.count("patient Bloggs: the run that computed this gave a warning") == 1
    assert [line.split(",")[:2] for line in found["responses.csv"].decode().split()[1:]] == [
        ["Ames", "PD"],
        ["Bloggs", "PR"],
    ]
    for name, content in files("steps").items():
        assert not any(
            word in name.encode() + content.lower() for word in (b"ames_", b"bloggs", bytes(tmp_path).lower())
        )
    alone = ["assess", "scans/ames_0.nii", "scans/ames_1.nii", "--box", "8,8,8,24,24,24", "--days", "90", "-o", "one"]
    assert cli.run(alone) == 0
    assert json.loads(found["Ames/report.json"]) == json.loads(Path("one/report.json").read_text())
    assert cli.run([*alone, "--resume", "steps"]) == 1


def test_a_changed_scan_is_not_kept_and_a_moved_study_resumes(study, capsys):
    def run(status):
        assert cli.run(["assess", "--study", "study.csv", "-o", "out", "--resume", "steps"]) == status
        return files("out")

    def replacing(*arguments, perform=coarse.perform):
        done = perform(*arguments)
        shutil.copy("scans/ames_0.nii", "scans/ames_1.nii")
        return done

    with mock.patch.object(coarse, "perform", replacing):
        run(1)
    assert "ames_1.nii: has changed while it was in use" in capsys.readouterr().err
    assert len(files("steps")) == 1
    expected = run(0)
    Path("scans").rename("moved")
    Path("study.csv").write_text(TABLE.replace("scans/", "moved/"))
    with mock.patch.object(coarse, "perform", side_effect=AssertionError):
        assert run(0) == expected


def test_bad_patients_are_reported_and_the_rest_finish(study, cluster, capsys):
    Path("scans/ames_1.nii").write_bytes(b"torn")
    Path("study.csv").write_text(TABLE + "Cole,gone.nii,,1 1 1 9 9 9,\nDay,scans/ames_0.nii,,here,\n")
    assert cli.run(["assess", "--study", "study.csv", "-o", "out", *spread.flags({"cluster": cluster})]) == 1
    out, said = capsys.readouterr()
    assert [line.split()[1] for line in out.splitlines()] == ["failed", "PR", "failed", "failed"]
    for words in "ames_1.nii: is not a", "gone.nii: can't be read", "line 7: box must be numbers", "3 of the 4":
        assert words in said
    assert sorted(path.name for path in Path("out").iterdir()) == ["Bloggs", "lesions.csv", "responses.csv"]


@pytest.mark.parametrize(
    ("header", "voxels"), [("scan.hdr", "scan.img"), ("scan.nhdr", "été 1.raw"), ("A.CFL", "A.HDR")]
)
def test_voxels_in_a_file_of_their_own_count_as_input(tmp_path, header, voxels):
    nrrd = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 1 1\nencoding: raw\nData File: été 1.raw\n"
    (tmp_path / header).write_text(nrrd if "nhdr" in header else "header")
    (tmp_path / voxels).touch()
    assert _parts(str(tmp_path / header)) == [str(tmp_path / header), str(tmp_path / voxels)]


def test_a_raw_scans_geometry_counts_as_input(tmp_path):
    np.save(tmp_path / "scan.npy", np.ones((4, 4)))
    (tmp_path / "scan.toml").write_text('angles = "views.txt"')
    (tmp_path / "views.txt").touch()
    assert _parts(str(tmp_path / "scan.npy")) == [
        str(tmp_path / name) for name in ("scan.npy", "scan.toml", "views.txt")
    ]


def patients(tmp_path, text):
    (tmp_path / "table").write_bytes(text.encode())
    return {name: study_table.patient_of(rows, "") for name, rows in study_table.read_table(tmp_path / "table").items()}


@pytest.mark.parametrize(
    "text",
    [
        'patient,scan,box,box 2,days,node\nA,a,"1,2,3,4",5 6 7 8,,2\n\uff21,b,,,9,\n',
        "\ufeffTrial\r\n\r\n Patient ;SCAN;Box1;Box2;Days;Nodes\r\nA;a;1,2,3,4;[5 6 7 8];0;2\r\n;;\r\nA; b ;;;9\r\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert patients(tmp_path, text) == {
        "A": (["a", "b"], [], [[1, 2, 3, 4], [5, 6, 7, 8]], [], [0, 9], [2], False, {}, {})
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "lists no patients"),
        ("../A,a", "line 2: a patient needs a name"),
        ("A,a\na,b", "line 3: it is not clear"),
        ("A,a,1,2,3,4,5,6", "line 2: has more cells"),
        ("A,a\nA,b\nA,c,,,9", "line 3: has no days"),
        ('A,a\nA,b,,,"1,090"', "line 3: days must be one number"),
    ],
)
def test_a_fault_in_the_table_is_named(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        patients(tmp_path, f"patient,scan,box,mask,days\n{rows}\n")


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_saving_a_table_gives_its_patients(tmp_path, seed):
    pick = random.Random(seed)
    missing, slash, point = pick.choice(["", "NA", "#N/A", " "]), pick.choice("/\\"), pick.choice(".,")
    header = [pick.choice(["patient", "Patient ID", "PATIENT_ID"]), "Scan", "box", " Days ", "masks"]
    rows, expected = [header], {}
    for name in pick.sample(["P01", "Müller, J.", "Doe^Jane (left)", "रोगी 7", "O'Neil #2", "NA"], 3):
        box, day, between = pick.sample(range(99), 6), pick.randrange(4000) / 4, pick.choice([" ", ",", ", ", ";"])
        rows.append([name, f"é{slash}a b.nii", between.join(map(str, box)), pick.choice(["0", missing]), missing])
        rows.append([name, "/b.nii", missing, str(day).replace(".", point), missing])
        rows += pick.choice([[], [[]], [[""] * 5], [header]])
        expected[name] = (["é/a b.nii", "/b.nii"], [], [box], [], [0, day], False, False, {}, {})
    order, text = pick.sample(range(5), 5), io.StringIO(newline="")
    text.write(pick.choice(["", "\ufeff"]) + pick.choice(["", "sep=;\n", 'The "first trial\n\n']))
    style = {"lineterminator": pick.choice(["\n", "\r\n", "\r"]), "quoting": pick.choice([0, csv.QUOTE_ALL])}
    csv.writer(text, delimiter=pick.choice(",;\t|"), **style).writerows(row and [row[n] for n in order] for row in rows)
    assert patients(tmp_path, text.getvalue()) == expected

    damaged = list(text.getvalue())
    for _ in range(5):
        damaged[pick.randrange(len(damaged))] = pick.choice('\0\n",;\t9e-')
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
        assert all(patient.scans for patient in patients(tmp_path, "".join(damaged)).values())


def test_a_table_beyond_the_limits_is_refused_in_little_memory(tmp_path):
    bomb = gzip.compress(b"A,a\n" * 2**20) * 1000
    tables = {"16 MB": bomb, "200,000 lines": b"\r" * 10**7, "line 1: has more than": b"mask," * 10**6}
    for cause, content in tables.items():
        (tmp_path / "study.csv").write_bytes(content)
        done = subprocess.run(
            [sys.executable, "-m", "biolanes", "assess", "--study", tmp_path / "study.csv", "-o", tmp_path / "out"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 1 and cause in done.stderr


def test_later_boxes_masks_and_judgements(tmp_path):
    header = "patient,scan,box,box 2,mask,Non-Targets,progression"
    (patient,) = patients(tmp_path, f"{header}\nA,a,1 2,3 4,,2\nA,b,1 2,5 6,,,No\nA,c,,,m,,YES\n").values()
    assert (patient.masks, patient.non_targets) == ([None, None, "m"], [2])
    assert (patient.followup_boxes, patient.progression) == ({(1, 2): [5, 6]}, {1: False, 2: True})
    with pytest.raises(InputError, match="line 3: progression must be yes or no"):
        patients(tmp_path, "patient,scan,progression\nA,a,\nA,b,perhaps\n")


def test_an_unknown_column_is_warned_of(tmp_path):
    with pytest.warns(InputWarning, match="ignored: lymph"):
        patients(tmp_path, "patient,scan,lymph\nA,a,1\n")
