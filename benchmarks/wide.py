"""Each analysis, small and large: a command's seconds, those of the Python call in it, and memory.

python benchmarks/wide.py [COLUMN ...]
"""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import time

ANALYSES = [
    "findings", "program", "accuracy", "heads", "ablate", "paths", "ov", "patch", "where",
    "effects", "lens", "edges", "circuit", "compress", "report",
]  # fmt: skip
TRAINED = {
    "context-128": "--set length=128 --set batch=16 --steps 300",
    "4x8": "--layers 4 --heads 8 --steps 300 --set d_model=64 --set d_head=16",
}
# Ten times the usual number, on motif.
MANY_EXAMPLES = dict(
    findings=5000, program=20_000, accuracy=100_000, heads=10_000, ablate=10_000, paths=5000,
    ov=2560, patch=2560, where=2560, effects=10_000, lens=10_000, edges=5120, circuit=5120,
    compress=3000, report=2560,
)  # fmt: skip
COLUMNS = ["motif", "first-unique", "addition", "filter", "examples-10x", *TRAINED, "context-2048"]


def save_long_model(path, length=2048, waves=13):
    """The hand-built induction model, with waves for positions, since training one is slow."""
    import torch

    import toy
    from toy.model import handmade

    task = toy.get_task("motif", length=length, distinct=True)
    short = handmade.induction_model(task.vocab, 2 * waves)
    model = toy.Transformer(dataclasses.replace(short.config, n_ctx=length))
    model.load_state_dict(short.state_dict() | {"W_pos": model.W_pos})
    position = slice(len(task.vocab), len(task.vocab) + 2 * waves)
    speeds = 2 * 0.55 ** torch.arange(waves)
    angles = torch.arange(length)[:, None] * speeds
    model.W_pos[:, position] = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)
    turns = torch.stack([speeds.cos(), -speeds.sin(), speeds.sin(), speeds.cos()], -1)
    one_back = torch.block_diag(*turns.view(-1, 2, 2))
    model.blocks[0].W_Q[0, position, : 2 * waves] = 30 * one_back
    toy.save(model, path, task)


def timed_command():
    """The `toy` command, which also prints how long its analysis took."""
    from toy.cli import analyze, main

    def resolve(target, resolve=analyze.resolve):
        @functools.wraps(analysis := resolve(target))
        def timed(*arguments, **keywords):
            start = time.perf_counter()
            result = analysis(*arguments, **keywords)
            print(json.dumps(time.perf_counter() - start), flush=True)
            return result

        return timed

    analyze.resolve = resolve
    main.program()


def cell(*arguments):
    start = time.perf_counter()
    words = [sys.executable, __file__, "analyze", *map(str, arguments)]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    lines = process.stdout.readlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return "refused" if os.waitstatus_to_exitcode(status) == 2 else "FAILED", 0
    return f"{time.perf_counter() - start:.1f} ({float(lines[0]):.2f})", usage.ru_maxrss / 2**20


def column(name, folder):
    model = "motif" if name == "examples-10x" else name
    if name in TRAINED:
        model = f"{folder}/{name}"
        words = ["train", "motif", *TRAINED[name].split(), "--out", model]
        subprocess.run([sys.executable, "-m", "toy", *words], check=True, capture_output=True)
    if name == "context-2048":  # in a process apart, whose memory a child would inherit
        model = f"{folder}/long.safetensors"
        subprocess.run([sys.executable, __file__, "save", model], check=True)
    for analysis in ANALYSES:
        flags = ["--examples", MANY_EXAMPLES[analysis]] * (name == "examples-10x")
        flags += ["--out", f"{folder}/page.html"] * (analysis == "report")
        yield cell(model, analysis, *flags)


if __name__ == "__main__":
    if sys.argv[1:2] == ["analyze"]:
        timed_command()
    if sys.argv[1:2] == ["save"]:
        sys.exit(save_long_model(sys.argv[2]))
    print("| |", " | ".join(ANALYSES), "| most GB |")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or COLUMNS:
            texts, gigabytes = zip(*column(name, folder), strict=True)
            print(f"| {name} |", " | ".join(texts), f"| {max(gigabytes):.2f} |", flush=True)
