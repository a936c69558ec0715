"""How well searches do, over five seeds."""

import runpy
import shutil
from pathlib import Path

from benchmarks.bench import CALIBAN, Bench

SEEDS = range(5)
TRIALS = 60
BRANIN = """
import math, sys
def branin(x, y):
    bowl = (y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10
if __name__ == "__main__":
    print("value =", branin(float(sys.argv[2]), float(sys.argv[4])))
"""


def tpe(bench: Bench) -> None:
    """The least value of Branin's function (0.398) found in 60 trials"""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    (script := bench.project / "branin.py").write_text(BRANIN)
    branin = runpy.run_path(str(script))["branin"]

    def ours(search: str, seed: int) -> float:
        space = ["--sweep=x=uniform(-5,10)", "--sweep=y=uniform(0,15)", f"--trials={TRIALS}"]
        how = [f"--search={search}", f"--search_seed={seed}", "--minimize=value"]
        bench.measure(CALIBAN, "run", *space, *how, "branin.py")
        return bench.json("results")[0]["metrics"]["value"]

    def theirs(seed: int) -> float:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(
            lambda t: branin(t.suggest_float("x", -5, 10), t.suggest_float("y", 0, 15)), TRIALS
        )
        return study.best_value

    for name, found in (
        ("Optuna itself", map(theirs, SEEDS)),
        ("--search tpe", (ours("tpe", seed) for seed in SEEDS)),
        ("--search random", (ours("random", seed) for seed in SEEDS)),
    ):
        values = sorted(found)
        print(f"  {name:<28}{' '.join(f'{value:.3f}' for value in values)}")


def early_stop(bench: Bench) -> None:
    """The example model: 12 random trials of 100 epochs, two at a time, with and without asha"""
    shutil.copy(Path(__file__).parents[2] / "examples/digits/train.py", bench.project)
    bench.environ["OMP_NUM_THREADS"] = "1"

    def sweep(seed: int, *flags: str) -> tuple[float, int]:
        space = ["--sweep=lr=loguniform(1e-4,1)", "--sweep=width=choice(16,64,256)", "--trials=12"]
        how = [f"--search_seed={seed}", "--maximize=val_acc", "--parallel=2", *flags]
        bench.measure(CALIBAN, "run", *space, *how, "train.py", "--", "--epochs=100")
        jobs = bench.json("results")
        logs = (Path(job["output_dir"]).with_name("log") for job in jobs)
        return jobs[0]["metrics"]["val_acc"], sum(log.read_text().count("epoch=") for log in logs)

    for seed in SEEDS:
        (best, steps), (early, fewer) = sweep(seed), sweep(seed, "--early_stop=asha")
        print(
            f"  seed {seed}: {early:.4f} against {best:.4f}, in {fewer / steps:.0%} of the epochs",
            flush=True,
        )
