"""Measure sections of docs/benchmarks.md again, and rewrite them in place."""

import argparse
import importlib
import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"  # before NumPy loads: every figure is for one thread
os.environ["MPLBACKEND"] = "Agg"

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
SECTIONS = [
    "speed",
    "scale",
    "candidates",
    "hashed",
    "hashed_speed",
    "layouts",
    "warm_start",
    "regret",
    "bandit_bench",
    "stress",
    "drift",
    "false_winners",
    "defaults",
    "budgets",
    "contextual",
    "auto",
    "auto_speed",
    "late_columns",
    "embeddings",
    "revenue",
    "priors",
    "positions",
    "calibration",
    "off_policy",
    "logged_draws",
    "experiments",
    "verdicts",
    "serving",
    "operating",
    "console",
]
NEED_DATA = {"regret", "budgets", "contextual", "auto", "priors", "experiments"}
PACKAGES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "bayesianbandits",
    "mabwiser",
    "river",
    "vowpalwabbit",
]


def setting() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Last run on {date.today()}, on {os.cpu_count()} cores of "
        f"{model[1] if model else platform.processor()}, with {platform.system()}, "
        f"Python {platform.python_version()}, {versions}."
    )


def rewrite(name: str, text: str) -> None:
    before, rest = PAGE.read_text("utf-8").split(f"<!-- {name} -->")
    after = rest.split(f"<!-- /{name} -->")[1]
    PAGE.write_text(
        f"{before}<!-- {name} -->\n\n{text.strip()}\n\n<!-- /{name} -->{after}", "utf-8"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all of {', '.join(SECTIONS)}")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        if name in NEED_DATA and arguments.data is None:
            print(f"Skipped {name}, which needs DATA\n")
            continue
        section = importlib.import_module(f"benchmarks.{name}").run(arguments.data)
        print(section, end="\n\n", flush=True)
        rewrite(name, section)
        rewrite("setting", setting())
