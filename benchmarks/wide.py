"""Each analysis, small and large: a command's time and peak memory, and a Python call's time.

python benchmarks/wide.py [COLUMN ...]
"""

import os
import subprocess
import sys
import tempfile
import time

# Each analysis, with its default number of examples.
ANALYSES = dict(
    findings=500, accuracy=10_000, heads=1000, ablate=1000, paths=500, ov=256, patch=256,
    edges=512, circuit=512, compress=300, report=256,
)  # fmt: skip
TRAINED = {
    "context-128": "--set length=128 --set batch=16 --steps 300",
    "4x8": "--layers 4 --heads 8 --steps 300 --set d_model=64 --set d_head=16",
}
COLUMNS = ["motif", "first-unique", "addition", "filter", "examples-10x", *TRAINED]


CALL = """
import sys, time, toy
from toy.catalog import ANALYSES, resolve
(model, task), analysis = toy.load(sys.argv[1]), resolve(ANALYSES[sys.argv[2]].target)
start = time.perf_counter()
analysis(model, task, examples=int(sys.argv[3]))
print(f"{time.perf_counter() - start:.2f} s")
"""


def call(*arguments):
    # In a process of its own, since a child's peak memory starts at its parent's.
    words = [sys.executable, "-c", CALL, *map(str, arguments)]
    return subprocess.check_output(words, text=True).strip()


def command(*arguments):
    start = time.perf_counter()
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, "-m", "toy", *map(str, arguments)], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    return (
        "failed"
        if status
        else f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB"
    )


def column(name, folder):
    model = "motif" if name == "examples-10x" else name
    if name in TRAINED:
        model = f"{folder}/{name}"
        command("train", "motif", *TRAINED[name].split(), "--out", model)
    for analysis, usual in ANALYSES.items():
        examples = usual * (10 if name == "examples-10x" else 1)
        flags = ["--examples", examples] * (examples != usual)
        flags += ["--out", f"{folder}/page.html"] * (analysis == "report")
        yield f"{command('analyze', model, analysis, *flags)}; {call(model, analysis, examples)}"


if __name__ == "__main__":
    print("--help:", command("--help"), " list:", command("list"))
    print("| |", " | ".join(ANALYSES), "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or COLUMNS:
            print(f"| {name} |", " | ".join(column(name, folder)), "|", flush=True)
