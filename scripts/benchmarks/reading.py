"""What reading results costs."""

import random
import time

from benchmarks.bench import CALIBAN, IMPORT_FLOOR, Bench, show


def results(bench: Bench) -> None:
    """results, for 10,000 jobs with 5 metrics each"""
    (bench.project / "job.sh").write_text('echo "loss=0.$2 acc=0.5$2 f1=0.6 auc=0.7 ppl=$2"')
    bench.measure(CALIBAN, "run", "--parallel=4", *bench.config(n=10_000), "job.sh")
    bench.report("the first look after run", CALIBAN, "results")
    looks = {"the table": [CALIBAN, "results"], "as JSON": [CALIBAN, "results", "--json"]}
    bench.compare(IMPORT_FLOOR | looks, rounds=5)


def curves(bench: Bench) -> None:
    """A log of a million reports, with a line of chatter after every fourth"""
    from caliban.metrics.output import Parser

    chance, lines = random.Random(0), []
    for step in range(10**6):
        loss, accuracy = 3 * chance.random(), chance.random()
        when = f"2026-01-02 10:{step // 60 % 60:02}:{step % 60:02},123 INFO"
        lines.append(f"{when} step={step} loss={loss:.4f} acc={accuracy:.4f} lr=0.001\n")
        lines += [f"{when} Loaded the next shard of data, number {step}\n"] * (step % 4 == 0)
    parser, state, began = Parser(), {}, time.perf_counter()
    for start in range(0, len(lines), 15_000):
        list(parser.parse("".join(lines[start : start + 15_000]).encode(), state))
    seconds, log = time.perf_counter() - began, bench.project.with_name("log")
    megabytes = log.write_text("".join(lines)) / 10**6
    show("parsing alone", seconds, f"{megabytes / seconds:.1f} MB/s")
    del lines
    bench.measure(CALIBAN, "run", "--detach", "cat", "--", str(log))
    bench.measure(CALIBAN, "wait")
    seconds, _ = bench.measure(CALIBAN, "metrics", "2")
    show("caliban metrics, at first", seconds, f"{megabytes / seconds:.1f} MB/s")
    for name, flags in (("plot", []), ("plot to PNG", ["--output=../a.png"])):
        bench.measure(CALIBAN, "plot", "-m", "loss", *flags)
        show(name, bench.measure(CALIBAN, "plot", "-m", "loss", *flags).seconds)
