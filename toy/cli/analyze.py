"""Explain a model."""

import argparse
import inspect
from typing import Any

from toy.catalog import ANALYSES, resolve
from toy.cli.common import (
    add_json,
    add_model,
    add_out,
    check_output,
    note,
    number,
    open_model,
    print_result,
    write_result,
)
from toy.errors import ToyError, choose

# Each flag is the keyword argument of the same name, in the analyses that have one.
FLAGS: dict[str, dict[str, Any]] = {
    "input": dict(metavar="TEXT", help="analyse this one input, not the task's examples"),
    "other": dict(metavar="TEXT", help="the counterfactual of --input"),
    "examples": dict(type=number, metavar="N"),
    "seed": dict(type=number, metavar="N"),
    "heads": dict(action="append", metavar="1.0,1.1", help="a set of heads; may be repeated"),
    "baseline": dict(metavar="resample|mean|zero", help="ablate: what replaces a head's output"),
    "site": dict(metavar="KIND", help="patch: out, q, k, v, pattern or resid"),
    "direction": dict(metavar="break|restore", help="patch: into the clean run, or into the other"),
    "method": dict(
        metavar="NAME", help="edges: exact or attribution; compress: svd, pca or learned"
    ),
    "threshold": dict(
        type=float, metavar="X", help="circuit: the faithfulness to keep; compress: the fidelity"
    ),
    "order": dict(metavar="before|after", help="filter-heads: where the question stands"),
    "part": dict(metavar="out|qk|resid", help="compress: what to compress"),
    "rank": dict(type=number, metavar="R", help="compress: this rank only"),
    "budget": dict(type=number, metavar="N", help="compress: share N dimensions among the heads"),
    "control": dict(metavar="MODEL", help="formation: another run to draw beside this one"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "analysis", metavar="ANALYSIS", nargs="?", default="findings", help="see below"
    )
    for name, settings in FLAGS.items():
        parser.add_argument(f"--{name}", **settings)
    add_json(parser)
    add_out(parser)
    parser.epilog = "analyses:\n" + "\n".join(f"  {n:<14}{e.summary}" for n, e in ANALYSES.items())


def run(args: argparse.Namespace) -> int:
    name = choose("analysis", args.analysis, ANALYSES)
    if args.out:
        check_output(args.out, ANALYSES[name].outputs)
    analysis = resolve(ANALYSES[name].target)
    given = {flag: getattr(args, flag) for flag in FLAGS if getattr(args, flag) is not None}
    accepted = inspect.signature(analysis).parameters
    for flag in FLAGS:
        if flag in given and flag not in accepted:
            usable = ", ".join(f"--{own}" for own in FLAGS if own in accepted)
            raise ToyError(f"{name} does not take --{flag}. It takes {usable}.")
        if (
            flag in accepted
            and flag not in given
            and accepted[flag].default is inspect.Parameter.empty
        ):
            raise ToyError(f"{name} needs --{flag}. Add it.")

    with open_model(args) as (model, task):
        result = analysis(model, task, **given)
        written = args.out and write_result(result, args.out)
        print_result(result, args)
    if args.out:
        note(f"Wrote {args.out}" if written else f"There is nothing to draw in {args.out}.")
    return 0
