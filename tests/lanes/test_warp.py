"""What is particular to a warp: the PTX, the limits, and the faults that the emulator must find."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from biolanes import InputError, cli
from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, catalogue, cuda
from tests.lanes import conformance
from tests.lanes.emulator import EMULATED, Divergence, emulated


def ptx_of(kernel, capability=90):
    target = ln.cuda_target(capability)
    return kernel.build(kernel.recipe(target, next(kernel.variants(target)))).decode()


def occurrences(pattern, kernel, capability=90):
    return len(re.findall(pattern, ptx_of(kernel, capability)))


def test_a_capability_gets_the_newest_code_that_it_runs():
    assert [ln.cuda_target(number).processor for number in (75, 86, 90, 120)] == ["sm_75", "sm_80", "sm_90", "sm_90"]
    with pytest.raises(InputError, match="or later, not 70"):
        ln.cuda_target(70)


@ln.kernel(lanes=np.int32, constants={"synced": (0, 1)})
def reload(item: int, synced: int, work: Work1[np.int32], out: Array1[np.int32]):
    ln.store(work, 1, ln.iota())
    if synced:
        ln.sync()
    ln.store(out, 0, ln.load(work, 0))


def test_a_missing_sync_shows_in_one_of_the_two_orders():
    def is_right(target, synced):
        out = np.zeros(32, np.int32)
        reload(1, synced, 33, out, target=target)
        return out[1:].tolist() == list(range(31))

    assert [is_right(target, 1) for target in EMULATED] == [True, True]
    assert [is_right(target, 0) for target in EMULATED] == [True, False]


@pytest.mark.parametrize("target", EMULATED)
def test_threads_that_part_are_found(target):
    @ln.kernel(lanes=np.int32)
    def racy(item: int, a: Array1[np.int32]):
        ln.store(a, 0, ln.load(a, 0) + 1)
        if a[16]:
            ln.store(a, 0, ln.shift(ln.iota(), 0))

    with pytest.raises(Divergence):
        racy(1, np.zeros(32, np.int32), target=target)
    a = np.ones(32, np.int32)
    racy(1, a, target=target)
    assert a.tolist() == [0, *range(31)]


def shifted_in_a_loop(a, rounds):
    x = ln.load(a, 0)
    while rounds > 0:
        x = ln.shift(x, a[rounds]) * 2.0
        rounds = rounds - 1
    return x


def test_the_optimiser_does_not_copy_a_shuffle_into_branches():
    @ln.kernel(lanes=np.float32)
    def shifts(item: int, a: Array1[np.float32], rounds: int):
        ln.store(a, 0, shifted_in_a_loop(a, rounds), ln.iota() < rounds)

    assert occurrences("shfl", shifts) == 1 + 1  # the other gives the warp's number


def test_floats_are_neither_fused_nor_widened_nor_approximated():
    ptx = ptx_of(conformance.floats)
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|fma|rcp|ex2|lg2)\.[\w.]*f(?:32|64)", ptx))
    assert arithmetic == {f"{name}.rn.f32" for name in ("add", "sub", "mul", "div", "sqrt", "fma")}
    assert "mul.rn.ftz.f32" in ptx_of(conformance.flushed)


@ln.kernel(lanes=np.int8, constants={"depth": (16,)})
def diagonals(item: int, depth: int, scores: Array3[np.int8], out: Array2[np.int8]):
    row = ln.registers(np.int8, depth)
    best = ln.splat(-128, np.int8)
    for q in range(depth):
        row[q] = best
    for i in range(len(scores)):
        previous = ln.shift(row[depth - 1], -128)
        for q in range(depth):
            previous, row[q] = row[q], ln.add_saturated(previous, ln.load(scores, (i, q)))
            best = ln.maximum(best, row[q])
    ln.store(out, item, best)


def test_bytes_are_loaded_as_words_and_added_in_pairs():
    patterns = (r"ld\.global\.b32", r"ld\.global\.[bsu]8", r"add\.s16x2", r"min\.relu\.s16x2", r"\.local")
    assert [occurrences(pattern, diagonals) for pattern in patterns] == [16, 0, 32, 32, 0]


def test_registers_stay_in_registers_past_the_usual_unrolling():
    @ln.kernel(lanes=np.float32)
    def long_body(item: int, a: Array2[np.float32]):
        bank = ln.registers(np.float32, 24)
        for q in range(24):
            bank[q] = ln.log(ln.exp(ln.load(a, q)) + 1.0)
        for q in range(24):
            ln.store(a, q, bank[23 - q])

    assert occurrences(r"\.local", long_body) == 0


def test_votes_and_integer_totals_need_no_shuffles():
    @ln.kernel(lanes=np.int32)
    def votes(item: int, a: Array1[np.int32]):
        x = ln.load(a, 0)
        a[0] = ln.any_of(x > 0) + ln.first_of(x > 1) + ln.total(x > 2) + ln.total(x) + ln.largest(x)

    assert [occurrences(name, votes, 80) for name in ("shfl", "vote", "redux")] == [1, 3, 2]


def test_reductions_of_many_lanes_in_each_thread(warp):
    kernel = ln.kernel(lanes=np.int8, unroll={"cuda": 2})(conformance.across.function)
    x = np.random.default_rng(1).integers(-100, 100, (1, 256), np.int16)
    out, found, wanted, wanted_found = (np.zeros(*made) for made in [((1, 13, 256), np.int16), ((1, 4), np.int64)] * 2)
    kernel(1, x, out, found)
    kernel.with_lanes(256)(1, x, wanted, wanted_found)
    assert_array_equal(out, wanted)
    assert_array_equal(found, wanted_found)


@ln.kernel(lanes=np.float32, constants={"size": ()})
def reverse(item: int, size: int, a: Array2[np.float32]):
    kept = ln.scratch(np.float32, size)
    for i in range(0, size, ln.count()):
        ln.store(kept, i, ln.load(a, (item, i)))
    ln.sync()
    for i in range(0, size, ln.count()):
        ln.store(a, (item, i), ln.gather(kept, size - 1 - i - ln.iota()))


@pytest.mark.parametrize(("size", "warps"), [(64, 4), (4096, 3), (12288, 1)])
def test_a_block_has_as_many_warps_as_have_room_for_scratch(warp, size, warps):
    a = np.arange(9 * size, dtype=np.float32).reshape(9, size)
    wanted = a[:, ::-1].copy()
    reverse(9, size, a)
    assert_array_equal(a, wanted)
    code = reverse.build(reverse.recipe(warp, {"size": size}))
    assert cuda.Program.of(code, None).warps == warps
    assert re.search(rf"\.shared .*\[{4 * size * warps}\]", code.decode())


def logarithm(item: int, a: Array1[np.float32]):
    a[0] = math.log(a[1])


def power(item: int, a: Array1[np.float32]):
    a[0] = a[1] ** a[2]


def remainder(item: int, a: Array1[np.float32]):
    a[0] = a[1] % a[2]


def hoard(item: int, a: Array1[np.float32]):
    kept = ln.scratch(np.float32, 20_000)
    ln.store(kept, item, ln.load(a, 0))
    a[0] = kept[len(a)]


@pytest.mark.parametrize(
    ("function", "message"),
    [(logarithm, "needs log"), (power, "needs pow"), (remainder, "remainder of floats"), (hoard, "80000 bytes")],
)
def test_what_a_gpu_lacks_is_named(function, message):
    with pytest.raises(ln.KernelError, match=message):
        ptx_of(ln.kernel(lanes=np.float32)(function))


def test_the_exact_functions_of_math_serve_a_gpu_too(warp):
    @ln.kernel(lanes=np.float32)
    def whole(item: int, a: Array1[np.float32], b: Array1[np.float64]):
        a[0] = math.ceil(a[0])
        a[1] = math.floor(a[1])
        a[2] = math.sqrt(a[2])
        b[0] = math.trunc(b[0]) + 1
        b[1] = math.floor(math.fabs(-b[1]))
        b[2] = math.sqrt(b[2])

    a = np.full(3, 2.25, np.float32)
    b = np.full(3, 2.25)
    whole(1, a, b)
    assert a.tolist() == b.tolist() == [3, 2, 1.5]
    assert "call" not in ptx_of(whole)


def test_checked_code_reports_from_the_device(warp, monkeypatch):
    monkeypatch.setenv("BIOLANES_CHECK", "1")

    @ln.kernel(lanes=np.int32)
    def copy(item: int, a: Array1[np.int32], at: int):
        ln.store(a, 0, ln.load(a, at))

    copy(1, np.zeros(40, np.int32), 0)
    with pytest.raises(IndexError, match="a vector access is out of bounds"):
        copy(1, np.zeros(40, np.int32), 9)


def test_a_scalar_kernel_stays_on_the_host():
    @ln.kernel()
    def scalar(item: int, a: Array1[np.float64]):
        a[item] = math.log(item + 1)

    a = np.zeros(2)
    scalar(2, a, target=ln.cuda_target(90))
    assert a.tolist() == [0, math.log(2)]


def test_more_items_than_slots_each_have_workspace():
    lanes = 32
    items = 1000
    out = np.zeros((items, lanes), np.float32)
    tally = np.zeros(1 + items, np.int32)
    settings = conformance.Settings(np.array([2, 3, 5], np.float32), 7, False)
    conformance.storage.bind(3, settings, (3, lanes), out, tally, target=emulated(80))(10, items)
    assert_array_equal(out[10:], [np.append(np.arange(1, lanes) * 5 + 7, 7)] * (items - 10))
    assert tally.tolist() == [sum(range(11, items + 1)), *[0] * 10, *[1] * (items - 10)]


def test_warm_writes_each_variants_ptx(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "toolkits", lambda: ["toolkit"])
    monkeypatch.setattr(catalogue, "kernels", lambda toolkit: [reload, ln.kernel()(logarithm)])
    assert cli.run(["warm", "--target", "cuda:90", "--emit", str(tmp_path / "new")]) == 0
    files = sorted((tmp_path / "new").iterdir())
    assert [file.name for file in files] == [f"{reload.name}-synced{value}.ptx" for value in (0, 1)]
    assert all(".target sm_90" in file.read_text() for file in files)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "amd"], "--target must be"),
        (["--target", "cuda:0"], "capability"),
        (["--emit", "x"], "GPU target"),
    ],
)
def test_warm_names_a_wrong_option(capsys, options, message):
    assert cli.run(["warm", *options]) == 1
    assert message in capsys.readouterr().err
