"""A search in coarse steps gives the rows of a search in one piece."""

import gzip
import itertools
import shutil
import warnings

import pytest

from biolanes import InputError, InputWarning, cli, protein
from biolanes.protein.hmmer2 import distributed as plan7_sharding
from biolanes.protein.pipeline import distributed, run
from tests.conftest import ROOT
from tests.flow import spread
from tests.protein.hmmer2 import reference

MODELS = ROOT / "examples" / "models.hmm"
PROTEINS = ROOT / "examples" / "proteins.fa"


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(distributed, "_LEAST_CELLS", 1)
    monkeypatch.setattr(distributed, "_LEAST_NODES", 300)
    monkeypatch.setattr(run, "BLOCK_RESIDUES", 200_000)


def output(tmp_path, sequences, *options):
    paths = [tmp_path / name for name in ("text", "table")]
    command = ["hmmsearch", "-o", paths[0], "--domtblout", paths[1], *options, MODELS, sequences]
    assert cli.run(list(map(str, command))) == 0
    return [line for path in paths for line in path.read_text().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("compressed", [False, True])
def test_on_a_cluster_and_resumed(cluster, tmp_path, compressed):
    sequences = tmp_path / "protéines 1.fa"
    folder = tmp_path / "steps"
    sequences.write_bytes(gzip.compress(PROTEINS.read_bytes(), 1) if compressed else PROTEINS.read_bytes())
    expected = output(tmp_path, sequences)
    assert output(tmp_path, sequences, "--cluster", cluster.scheduler.address, "--resume", folder) == expected
    kept = sorted(folder.iterdir())
    assert len(kept) >= 6
    kept[0].unlink()
    written = [path.stat().st_mtime_ns for path in kept[1:]]
    assert output(tmp_path, sequences, "--resume", folder, "--threads", 1) == expected
    assert sorted(folder.iterdir()) == kept
    assert [path.stat().st_mtime_ns for path in kept[1:]] == written
    assert output(tmp_path, sequences, "--resume", folder, "--nonull2") == output(tmp_path, sequences, "--nonull2")


def test_the_library_takes_a_client(cluster):
    found, expected = (protein.search(MODELS, PROTEINS, alignments=True, cluster=where) for where in (cluster, None))
    assert found.domains.to_pandas().equals(expected.domains.to_pandas())


def test_repairs_give_one_warning_and_a_fault_its_line(tmp_path):
    path = tmp_path / "proteins.fa"
    text = PROTEINS.read_text().replace("\nM", "\nM-")
    path.write_text(text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        protein.search(MODELS, path, resume=tmp_path / "steps")
    assert [each.category for each in caught] == [InputWarning]
    path.write_text(PROTEINS.read_text() + ">last\nAC%D\n")
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 2}: last has"):
        protein.search(MODELS, path, resume=tmp_path / "steps")


def test_an_empty_database(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.warns(InputWarning, match="no sequences"):
        assert not len(protein.search(MODELS, tmp_path / "empty", resume=tmp_path / "steps").domains)


def some_proteins(path, count):
    path.write_text(">".join(PROTEINS.read_text().split(">")[: count + 1]))
    return path


def check_command(capfd, cluster, folder, steps, *command):
    def run(**options):
        assert cli.run([str(command[0]), *spread.flags(options), *map(str, command[1:])]) == 0
        return [line for line in capfd.readouterr().out.splitlines() if not line.startswith("#")]

    return "\n".join(spread.check(run, cluster, folder / "steps", steps))


@pytest.mark.parametrize("command", [["phmmer"], ["jackhmmer", "-N", 2]])
def test_searches_with_sequences(cluster, tmp_path, capfd, monkeypatch, command):
    clock = itertools.count()
    monkeypatch.setattr("time.ctime", lambda *_: str(next(clock)))
    files = some_proteins(tmp_path / "queries", 2), some_proteins(tmp_path / "targets", 60)
    assert ">>" in check_command(capfd, cluster, tmp_path, 3, *command, *files)


@pytest.mark.parametrize(("pressed", "queries"), [(False, 90), (True, 220), (True, 70)])
def test_a_scan(cluster, tmp_path, capfd, monkeypatch, pressed, queries):
    monkeypatch.setattr("biolanes.protein.programs.hmmscan._BLOCK_RESIDUES", 60_000)
    models = shutil.copy(MODELS, tmp_path)
    if pressed:
        assert cli.run(["hmmpress", models]) == 0
        capfd.readouterr()
    sequences = some_proteins(tmp_path / "queries", queries)
    assert ">>" in check_command(capfd, cluster, tmp_path, 1 + queries // 50, "hmmscan", models, sequences)


@pytest.mark.parametrize(("command", "models"), [("hmm2search", 1), ("hmm2pfam", 3)])
def test_hmmer2s_searches(cluster, tmp_path, capfd, monkeypatch, command, models):
    monkeypatch.setattr(plan7_sharding, "_STEP_CELLS", 50_000 * models)
    invented = [reference.invent(seed, 60) for seed in range(models)]
    (tmp_path / "models").write_text("".join(reference.text(model, "EVD   -20.0 0.3\n") for model in invented))
    sequences = reference.sample(invented[0], 0, 40)
    (tmp_path / "proteins").write_text("".join(f">{name}\n{letters}\n" for name, letters in sequences.items()))
    text = check_command(capfd, cluster, tmp_path, 3, command, tmp_path / "models", tmp_path / "proteins")
    assert "domain 2 of" in text


def test_many_threads_keep_the_checkpoints_of_one(tmp_path):
    expected = output(tmp_path, PROTEINS, "--resume", tmp_path / "one", "--threads", 1)
    assert output(tmp_path, PROTEINS, "--resume", tmp_path / "many", "--threads", 9) == expected
    one, many = (sorted(path.name for path in (tmp_path / name).iterdir()) for name in ("one", "many"))
    assert len(one) > 9
    assert many == one
