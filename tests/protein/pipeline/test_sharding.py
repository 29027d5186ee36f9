"""A search that is cut into shards for many cores gives the bytes, the warnings and the errors of one thread."""

import gzip
import re
import warnings

import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, protein, ragged
from biolanes.flow import processes
from biolanes.protein.formats.ranges import FASTA_RECORD, RecordFile
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.pipeline.sharding import backlog, plan, scan, search, slabs
from biolanes.protein.programs import hmmscan, hmmsearch, jackhmmer, unpaced
from biolanes.protein.records import Filters
from tests.cli.commands import MODELS, PROTEINS

RECORDS = [f">{record}" for record in PROTEINS.read_text().split(">")[1:]]
OF_THE_RUN = re.compile(rb"(?m)^(?:# (?:CPU time|Mc/sec|Date|Option settings)|DATE).*\n")


@pytest.fixture(autouse=True)
def tiny_jobs_are_sharded(monkeypatch, tmp_path):
    for module in plan, processes:
        monkeypatch.setattr(module, "LEAST_PROCESS_SECONDS", 0)
    monkeypatch.setattr(processes, "useful_threads", lambda *_: 4)
    monkeypatch.setattr(plan, "LEAST_NODES", 150)
    monkeypatch.setattr(plan, "_LEAST_SECONDS", 2e-4)
    monkeypatch.setattr(hmmsearch, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(hmmscan, "MOST_SCREENED", 0)
    monkeypatch.chdir(tmp_path)


def outputs(tmp_path, threads, command, flags, *words):
    paths = [tmp_path / flag.strip("-") for flag in flags]
    named = [str(word) for pair in zip(flags, paths, strict=True) for word in pair]
    assert cli.run([command, "--threads", str(threads), *named, *map(str, words)]) == 0
    return [OF_THE_RUN.sub(b"", path.read_bytes()) for path in paths]


def assert_same(tmp_path, owner, command, flags, *words):
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        original = owner.results
        patch.setattr(owner, "results", lambda *arguments: calls.append(1) or original(*arguments))
        expected = outputs(tmp_path, 1, command, flags, *words)
        assert not calls
        assert outputs(tmp_path, 4, command, flags, *words) == expected
    assert calls


@pytest.mark.parametrize("form", ["parsed once", "slabs", "no shards", "no backlogs", "gzip", "best per region"])
def test_hmmsearch(tmp_path, monkeypatch, form):
    database = PROTEINS
    if form == "slabs":
        monkeypatch.setattr(slabs, "SLAB_BYTES", 30_000)
        monkeypatch.setattr(slabs, "BLOCK_RESIDUES", 3000)
    if form in ("no shards", "no backlogs"):
        monkeypatch.setattr(plan.Plan, "cuts", lambda *_: [0.0, 1.0])
    if form == "no backlogs":
        monkeypatch.setattr(plan.Plan, "patience", lambda *_: 100.0)
    monkeypatch.setattr(plan.Plan, "parses_once", lambda *_: form == "parsed once")
    if form == "gzip":
        monkeypatch.setattr(run, "BLOCK_RESIDUES", 20_000)
        (database := tmp_path / "db.gz").write_bytes(gzip.compress(PROTEINS.read_bytes()))
    flags = ["-o", "--tblout", "--domtblout", "--pfamtblout", "--tsv", "-A", "--report"]
    switches = ["--best-per-region"] * (form == "best per region")
    assert_same(tmp_path, search.ShardedSearch, "hmmsearch", flags, *switches, MODELS, database)


@pytest.mark.parametrize("switches", [[], ["--noali", "--cut_ga", "--best-per-region"]])
def test_hmmscan(tmp_path, monkeypatch, switches):
    monkeypatch.setattr(hmmscan, "_BLOCK_RESIDUES", 30_000)
    flags = ["-o", "--tblout", "--domtblout", "--tsv"]
    assert_same(tmp_path, scan.ShardedScan, "hmmscan", flags, *switches, MODELS, PROTEINS)


@pytest.mark.parametrize(
    ("command", "rounds", "owner"),
    [
        ("phmmer", [], search.ShardedSearch),
        ("jackhmmer", ["-N", 1], search.ShardedSearch),
        ("jackhmmer", ["-N", 2], search.ShardedSearch),
        ("jackhmmer", ["-N", 3], unpaced.UnpacedRounds),
    ],
)
def test_sequences_as_queries(tmp_path, monkeypatch, command, rounds, owner):
    monkeypatch.setattr(jackhmmer, "_LEAST_QUERIES", 1 if owner is unpaced.UnpacedRounds else 100)
    monkeypatch.setattr(unpaced, "_LEAST_SECONDS", 2e-4)
    monkeypatch.setattr(unpaced, "_STEPS_PER_WORKER", 50)
    monkeypatch.setattr(unpaced, "_QUERIES_PER_WORKER", 1)
    monkeypatch.setattr(run, "BLOCK_RESIDUES", 30_000)
    (tmp_path / "queries.fa").write_text("".join(f">same\n{record.split()[-2]}\n" for record in RECORDS[:5]))
    assert_same(tmp_path, owner, command, ["-o", "--domtblout", "-A"], *rounds, "queries.fa", PROTEINS)


def test_a_step_with_many_hits_leaves_them_as_backlogs():
    pack = ProfilePack(protein.read_models(MODELS))
    (block,) = protein.read_database(PROTEINS).blocks
    whole, none = backlog.search_or_defer(pack, block, Filters(), True, 100)
    begun, backlogs = backlog.search_or_defer(pack, block, Filters(), True, 0.005)
    assert not none and not begun.found.labels and len(backlogs) > 2
    cleared = [backlog.clear(each, Filters(), True) for each in backlogs]
    assert np.array_equal(sum(each.passed for each in [begun, *cleared]), whole.passed)
    assert np.array_equal(sum(each.passed_by_target for each in [begun, *cleared]), whole.passed_by_target)
    found = ragged.concatenate([each.found for each in cleared])
    assert np.array_equal(found.hits[found.model.argsort(kind="stable")], whole.found.hits)


@pytest.mark.parametrize("call", [protein.search, protein.scan])
def test_library_calls(call):
    alone, shared = (call(MODELS, PROTEINS, alignments=True, threads=threads) for threads in (1, 4))
    for name in "sequences", "domains":
        expected, found = getattr(alone, name), getattr(shared, name)
        assert list(found) == list(expected)
        assert all(np.array_equal(found[column], expected[column]) for column in expected.keys())  # noqa: SIM118


def test_a_repair_is_reported_once_and_for_the_first_record(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "BLOCK_RESIDUES", 2000)
    (tmp_path / "db.fa").write_text("".join(RECORDS[:40] + [f"{record}A-A\n" for record in RECORDS[40:]]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        protein.search(MODELS, "db.fa", threads=4)
    assert [str(each.message).split()[1] for each in caught] == [RECORDS[40][1:].split()[0]]


@pytest.mark.parametrize("damaged", ["sequences", "models", "cutoff"])
def test_a_late_fault_has_the_message_of_one_thread(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(run, "BLOCK_RESIDUES", 2000)
    models = MODELS.read_text()
    changed = {"models": models[:-300] + "?" + models[-299:], "cutoff": models + re.sub(r"GA  .*\n", "", models)}
    (tmp_path / "models.hmm").write_text(changed.get(damaged, models))
    (tmp_path / "db.fa").write_text("".join(RECORDS) + ">bad\nAC@DE\n" * (damaged == "sequences"))
    messages = []
    for threads in 1, 4:
        with pytest.raises(InputError) as caught:
            protein.search("models.hmm", "db.fa", cutoff="gathering", threads=threads)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_every_cut_of_a_file_gives_each_record_once(tmp_path):
    text = b">a >b\nAC\n>\n>c\r\nD>E\r\n\n>d\nF"
    (tmp_path / "db.fa").write_bytes(text)
    file = RecordFile(tmp_path / "db.fa", FASTA_RECORD)
    for first in range(len(text) + 1):
        for second in range(first, len(text) + 1):
            parts = []
            for span in (0, first), (first, second), (second, len(text)):
                records = file.records(*span)
                records.readinto(part := memoryview(bytearray(records.size)))
                parts.append(bytes(part))
            assert b"".join(parts) == text
            assert all(part[:1] in (b"", b">") and (part[-1:] in (b"", b"\n") or text.endswith(part)) for part in parts)
