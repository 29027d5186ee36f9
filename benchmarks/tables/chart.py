"""The README's chart: one search beside HMMER and pyhmmer, on real cores and then on emulated ones."""

import base64
import os
from dataclasses import replace

from cases._hmmer import DATABASE, MANY, same_parts
from cases._proteins import Inputs
from cases.hmmsearch import search_process
from harness import DIFFERS, Rows, Setting, measure, table
from tables.scaling import emulated

PROGRAMS = ("HMMER", "pyhmmer", "biolanes")
CORES = (1, 2, 4, 16, 64)


def draw(rows: list[list[object]]) -> bytes:
    from biolanes import report
    from biolanes.report import palette

    cores = [row[0] for row in rows]
    real = sum(row[1] == "Real" for row in rows)
    colours = palette.GREY, palette.ORANGE, palette.BLUE
    with report.plot(6, 3.2) as plot:
        for column, (program, colour) in enumerate(zip(PROGRAMS, colours, strict=True), start=2):
            seconds = [float(str(row[column])) for row in rows]
            plot.axes.loglog(cores[real - 1 :], seconds[real - 1 :], "o--", color=colour, markerfacecolor="white")
            plot.axes.loglog(cores[:real], seconds[:real], "o-", color=colour, label=program)
        plot.axes.plot([], "o--", color=palette.TEXT, markerfacecolor="white", label="emulated cores")
        plot.axes.minorticks_off()
        plot.axes.set_xticks(cores, cores)
        plot.axes.set_yticks(ticks := [0.5, 1, 2, 5, 10, 20, 40], ticks)
        plot.axes.set(xlabel="Cores", ylabel="Seconds", title="hmmsearch: 179 Pfam models against 20,000 proteins")
        plot.axes.grid(axis="y")
        plot.axes.legend(loc="lower left")
        return base64.b64decode(plot.picture("").address.partition(",")[2])


@table("Cores | They are | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster", draw)
def search(setting: Setting) -> Rows:
    real = Inputs(setting).real
    files = real(MANY)(), real(DATABASE)()
    measure(search_process(setting, "biolanes", *files).command)  # It compiles.
    for cores in CORES:
        is_real = cores <= len(os.sched_getaffinity(0))
        seconds = []
        answers = []
        for program in PROGRAMS:
            process = search_process(replace(setting, threads=cores), program, *files)
            cost = measure(process.command) if is_real else emulated(setting, cores, process.command)
            seconds.append(cost.seconds)
            answers.append(process.read())
        agree = all(same_parts(answers[-1], answer) for answer in answers[:-1])
        gain = f"{min(seconds[:-1]) / seconds[-1]:.1f}x" if agree else DIFFERS
        yield [cores, "Real" if is_real else "Emulated", *(f"{each:.3g}" for each in seconds), gain]
