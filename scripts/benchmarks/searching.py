"""Benchmarks of how good the results of searches are, over five seeds."""

import runpy
import shutil
from pathlib import Path

from benchmarks.bench import Bench
from script_support import CALIBAN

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
    script = bench.project / "branin.py"
    script.write_text(BRANIN)
    branin = runpy.run_path(str(script))["branin"]

    def best_of_caliban(search: str, seed: int) -> float:
        space = ["--sweep=x=uniform(-5,10)", "--sweep=y=uniform(0,15)", f"--trials={TRIALS}"]
        flags = [f"--search={search}", f"--search_seed={seed}", "--minimize=value"]
        bench.measure(CALIBAN, "run", *space, *flags, "branin.py")
        return bench.json("results")[0]["metrics"]["value"]

    def objective(trial: optuna.Trial) -> float:
        return branin(trial.suggest_float("x", -5, 10), trial.suggest_float("y", 0, 15))

    def best_of_optuna(seed: int) -> float:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(objective, n_trials=TRIALS)
        return study.best_value

    for name, best_values in (
        ("Optuna itself", map(best_of_optuna, SEEDS)),
        ("--search tpe", (best_of_caliban("tpe", seed) for seed in SEEDS)),
        ("--search random", (best_of_caliban("random", seed) for seed in SEEDS)),
    ):
        values = sorted(best_values)
        print(f"  {name:<28}{' '.join(f'{value:.3f}' for value in values)}")


def early_stop(bench: Bench) -> None:
    """The example model: 12 random trials of 100 epochs, two at a time, with and without asha"""
    shutil.copytree(
        Path(__file__).parents[2] / "examples/digits", bench.project, dirs_exist_ok=True
    )
    bench.environ["OMP_NUM_THREADS"] = "1"

    def sweep(seed: int, *flags: str) -> tuple[float, int]:
        """Returns the best accuracy, and the number of epochs that all trials ran in total."""
        space = ["--sweep=lr=loguniform(1e-4,1)", "--sweep=width=choice(16,64,256)", "--trials=12"]
        search = [f"--search_seed={seed}", "--maximize=val_acc", "--parallel=2", *flags]
        bench.measure(CALIBAN, "run", *space, *search, "train.py", "--", "--epochs=100")
        jobs = bench.json("results")
        logs = (Path(job["output_dir"]).with_name("log") for job in jobs)
        return jobs[0]["metrics"]["val_acc"], sum(log.read_text().count("epoch=") for log in logs)

    for seed in SEEDS:
        full_best, full_epochs = sweep(seed)
        asha_best, asha_epochs = sweep(seed, "--early_stop=asha")
        print(
            f"  seed {seed}: {asha_best:.4f} against {full_best:.4f}, "
            f"in {asha_epochs / full_epochs:.0%} of the epochs",
            flush=True,
        )
