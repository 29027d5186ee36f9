"""Every output option of every command, against held files, its own earlier output, and data of other kinds."""

import gzip
import json
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import shapely

from biolanes import InputError, cli, flow, imaging, pathology, protein
from biolanes.files import kinds
from biolanes.protein.formats.msa.writing import WRITERS
from tests.cli.commands import hmmer, model_text
from tests.imaging.lesions import lesion
from tests.pathology.outlines import feature, write_geojson

STOCKHOLM = b"# STOCKHOLM 1.0\na ACDEFGHIKLMNPQRSTVWY\nb ACDEFGHIKLMNPQRSTVWF\n//\n"
FEATURE = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [0, 1], [1, 0], [0, 0]]]}}
DATA = {
    "FASTA": b">a\nMKVLAAGIVGL\n>b\nMKV\n",
    "FASTA under a title": b"\xef\xbb\xbf; exported\r\n>a\r\nMKVLAAGIVGL\r\n>b\r\nMKV\r\n",
    "FASTQ": b"@a\nACGT\n+\nIIII\n",
    "UniProt": b"ID   A_HUMAN  Reviewed;  3 AA.\nSQ   SEQUENCE\n     MKV\n//\n",
    "compressed alignment": gzip.compress(STOCKHOLM),
    "DICOM": bytes(128) + b"DICM",
    "voxels": bytes(40_000),
    "GeoJSON": json.dumps({"type": "FeatureCollection", "features": [FEATURE]}).encode(),
    "HoVer-Net": b'{"mag": 40, "nuc": {"1": {"contour": [[0, 0], [0, 1], [1, 0]]}}}',
    "ASAP": b'<?xml version="1.0"?>\n<ASAP_Annotations/>',
    "WKT": b"POLYGON ((0 0, 0 1, 1 0, 0 0))\n",
    "COCO": b'{"annotations": [{"segmentation": [[0, 0, 0, 1, 1, 0]]}]}',
    "BART header": b"# Dimensions\n64 64 1 8\n",
    "TIFF": b"II*\0\x08\0\0\0",
    "GeoParquet": b"PAR1\0geometry\0PAR1",
}
SEARCH = "-o @o -A @a --tblout @t --domtblout @d --tsv @tsv --trace @trace"
COMMANDS = [  # @ marks an output, and = one whose name the command makes
    f"hmmsearch {SEARCH} --pfamtblout @p --report @r m.hmm db.fa",
    f"phmmer {SEARCH} q.fa db.fa",
    f"jackhmmer {SEARCH} -N 1 --chkhmm c --chkali c q.fa db.fa =c-1.hmm =c-1.sto",
    "hmmscan -o @o --tblout @t --domtblout @d --pfamtblout @p --tsv @tsv --report @r m.hmm db.fa",
    "hmmbuild -o @o -O @counted --trace @trace @models family.sto",
    "hmmalign -o @o --trace @trace m.hmm db.fa",
    "hmmfetch -o @o m.hmm fn3",
    "hmmfetch -O m.hmm fn3 =fn3",
    "compare a.geojson b.geojson --json @j --pairs @p.csv --report @r --geojson @g --trace @trace",
    "compare a.geojson a.geojson b.geojson --json @j --pairs @p.parquet --consensus @g",
    "compare a.geojson a.geojson b.geojson --pairs @p.tsv",
    "denoise s0.nii -o @o.nii.gz --trace @trace",
    "segment s0.nii --box 2,2,2,18,18,18 -o @o.nrrd",
    "register s0.nii s1.nii --transform rigid -o @o.nii --field @f.nii.gz --jacobian @j.nii --trace @trace",
    "reconstruct ct ct.npy --arc 180 --axis 7.5 --values integrals --method fbp -o @o.npy --preview @p.png",
    "assess s0.nii s1.nii --mask l0.nii l1.nii --no-restore -o . =report.html =report.json =mask_1.nii.gz",
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "m.hmm").write_text(model_text("fn3"))
    consensus = "".join(re.findall(r"(?m)^ +\d+(?: +[\d.]+){20} +\S+ (\w)", model_text("fn3"))).upper()
    (folder / "q.fa").write_text(f">query\n{consensus}\n")
    (folder / "db.fa").write_text(f">a\nMKV{consensus}\n>b\n{consensus[5:]}\n>c\n{consensus[:40]}WW{consensus[40:]}\n")
    (folder / "family.sto").write_bytes(STOCKHOLM)
    for shift, name in enumerate("ab"):
        write_geojson(folder / f"{name}.geojson", [shapely.box(shift, 0, 10, 10)])
        scan, mask = lesion("ball", (2, 2, 2), side=40, scale=1, seed=shift, noise=4)
        imaging.write(scan, folder / f"s{shift}.nii")
        imaging.write(imaging.Volume(mask.astype(np.uint8), scan.affine), folder / f"l{shift}.nii")
    np.save(folder / "ct.npy", np.tile(np.hanning(16), (24, 2, 1)))
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def parsed(line):
    return [word.lstrip("@") for word in line.split() if word[0] != "="], re.findall(r" [@=](\S+)", line)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(words, capfd):
    before = snapshot()
    assert cli.run(words) == 1
    assert snapshot() == before
    printed, said = capfd.readouterr()
    assert not printed and said.count("\n") == 1
    return said


@pytest.mark.parametrize("line", COMMANDS)
def test_a_caller_reads_through_its_own_handles_and_can_run_again(line):
    words, outputs = parsed(line)
    with ExitStack() as stack:
        held = [stack.enter_context(open(name, "w+b", buffering=0)) for name in outputs]
        for _ in range(2):
            assert cli.run(words) == 0
            for file in held:
                file.seek(0)
                assert file.read() == Path(file.name).read_bytes()
                assert kinds.kind_of(file.name)


@pytest.mark.parametrize("line", COMMANDS)
def test_no_option_overwrites_data_or_an_input(line, capfd):
    words, outputs = parsed(line)
    source = next(word for word in words if os.path.isfile(word))
    for name in outputs:
        for content in DATA.values():
            Path(name).write_bytes(content)
            assert f"{name} would overwrite a file that holds" in refused(words, capfd)
            os.unlink(name)
        os.link(source, name)
        assert f"would overwrite the input {source}" in refused(words, capfd)
        os.unlink(name)
        if name != outputs[0]:
            os.symlink(outputs[0], name)
            assert "are the same file" in refused(words, capfd)
            os.unlink(name)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("assess --trace l0.nii s0.nii s1.nii --box 2,2,2,9,9,9 -o out", "holds an image, not a trace"),
        ("assess --trace report.json s0.nii s1.nii --box 2,2,2,9,9,9 -o .", "same file"),
        ("assess --study t.csv -o out --trace t.csv", "the input t.csv"),
        ("assess --study t.csv -o . --trace responses.csv", "same file"),
        ("assess s0.nii s1.nii --box 2,2,2,9,9,9 -o l0.nii", "needs a folder"),
        ("compare --pairs t.csv a.geojson b.geojson", "holds a table, not a table of pairs"),
        ("compare slides slides --resume slides", "would write into the input slides"),
        ("hmmsearch --tblout family.sto m.hmm db.fa", "holds an alignment"),
        ("hmmsearch --resume x -o x m.hmm db.fa", "same file"),
        ("phmmer -o m.hmm q.fa db.fa", "holds profile HMMs"),
        ("hmmalign -o q.fa m.hmm db.fa", "holds sequences"),
        ("hmmalign --outformat afa -o db.fa m.hmm q.fa", "holds sequences"),
        ("hmm2search --trace family.sto m.hmm db.fa", "holds an alignment"),
        ("hmm2pfam --trace db.fa m.hmm db.fa", "the input db.fa"),
        ("hmmpress -f m.hmm", "m.hmm.h3p would overwrite a file that holds sequences"),
        ("jackhmmer --chkhmm absent/c q.fa db.fa", "folder does not exist"),
    ],
)
def test_slips_of_the_hand(line, cause, capfd):
    Path("t.csv").write_text("patient,scan\nAmes,s0.nii\n")
    Path("m.hmm.h3p").write_bytes(DATA["FASTA"])
    os.mkdir("slides")
    assert cause in refused(line.split(), capfd)


@pytest.mark.parametrize("format", [format for format in WRITERS if format != "a3m"])  # which HMMER does not write
def test_an_alignment_in_any_format_yields_only_to_another(format, capfd):
    hmmer("hmmalign", "--outformat", format, "-o", "out", "m.hmm", "db.fa")
    assert "holds an alignment" in refused(["hmmbuild", "out", "family.sto"], capfd)
    for _ in range(2):
        assert cli.run(["hmmalign", "--outformat", format, "-o", "out", "m.hmm", "db.fa"]) == 0


@pytest.mark.parametrize(
    "line",
    [
        "hmmsearch -o o -A a --tblout t --domtblout d --pfamtblout p m.hmm db.fa",
        "jackhmmer -o o -A a --tblout t --chkhmm c --chkali c -N 2 q.fa db.fa",
        "hmmbuild -o o -O counted models family.sto",
        "hmmpress -f m.hmm",
    ],
)
def test_hmmers_own_output_is_overwritten(line):
    hmmer(*line.split())
    for _ in range(2):
        assert cli.run(line.split()) == 0


@pytest.mark.parametrize("text", [b"old", b"yesterday's results, in short\n" * 3, b"{}", b"#\n", b"1\n2\n3\n"])
def test_text_of_no_known_format_has_no_kind(text):
    Path("out").write_bytes(text)
    assert kinds.kind_of("out") is None


@pytest.mark.parametrize("name", ["segmentation", "points", "contour", "Feature", "POLYGON ((0"])
def test_users_names_do_not_disguise_an_earlier_output(name):
    write_geojson(Path(name), [feature(shapely.box(0, 0, 9, 9), classification=name)])
    outputs = ["--json", "j", "--pairs", "p", "--geojson", "g", "--metrics", "all"]
    assert cli.run(["compare", name, name, *outputs]) == 0
    assert list(map(kinds.kind_of, "jpg")) == [kinds.JSON, kinds.PAIRS, kinds.VERDICTS]


@pytest.mark.parametrize("text", [b"x,y\n1,2\n", b'"x","y"\r\n"1","2"', b"x, y\n1, 2\n", b"Title\n\nx;y\n1,5;2\n"])
def test_a_table_is_known_as_people_save_it(text):
    Path("out").write_bytes(text)
    assert kinds.kind_of("out") == kinds.TABLE


def test_library_calls_keep_the_rule():
    result = pathology.compare("a.geojson", "b.geojson")
    before = snapshot()
    for call in (
        lambda: result.write_geojson("a.geojson"),
        lambda: result.write_report("a.geojson"),
        lambda: protein.convert("m.hmm", "db.fa"),
        lambda: protein.convert("m.hmm", "m.hmm", format="hmmer2"),
        lambda: flow.Runtime(trace="s0.nii").__enter__(),
    ):
        with pytest.raises(InputError, match="would overwrite"):
            call()
    assert snapshot() == before


def test_a_study_that_is_run_again_leaves_no_stale_result():
    def study(**patients):
        rows = (f"{name},{cells}\n" for name, visits in patients.items() for cells in visits)
        Path("t.csv").write_text("patient,scan,mask\n" + "".join(rows))
        return cli.run(["assess", "--study", "t.csv", "-o", "out", "--no-restore"])

    two = ["s0.nii,l0.nii", "s1.nii,l1.nii"]
    assert study(Ames=two, Bloggs=[*two, two[0]], Cole=two, Day=two) == 0
    os.utime("out/Day/report.json", (1, 1))  # its masks were edited afterwards
    gone = [two[0], "gone.nii,l1.nii"]
    assert study(Ames=gone, Bloggs=two, Cole=["s0.nii,out/Cole/mask_0.nii.gz", two[1]], Day=gone) == 1
    assert {folder.name: sorted(os.listdir(folder)) for folder in Path("out").iterdir() if folder.is_dir()} == {
        "Bloggs": ["mask_0.nii.gz", "mask_1.nii.gz", "report.html", "report.json"],
        "Cole": ["mask_0.nii.gz"],
        "Day": ["mask_0.nii.gz", "mask_1.nii.gz"],
    }
    assert Path("out/responses.csv").read_text().count("failed") == 3
