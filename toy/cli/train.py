"""Train a model from scratch."""

import argparse
import shlex
from pathlib import Path

from toy.cli.common import (
    add_json,
    add_training_options,
    note,
    print_result,
    training_options,
    write_result,
)

EXIT_STATUS = {"finished": 0, "diverged": 1, "interrupted": 130}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_options(parser)
    parser.add_argument("--out", metavar="DIR", help="by default, a new folder under runs/")
    parser.add_argument(
        "--resume", action="store_true", help="go on with --out, or the task's last unfinished run"
    )
    parser.add_argument("--device", default="cpu", metavar="cpu|cuda|mps")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    options = training_options(args)

    from toy.show.progress import training_progress
    from toy.tasks.own import is_own
    from toy.training.loop import Finished, train
    from toy.training.run import CURVE_FILE

    try:
        with training_progress() as progress:
            result = train(
                args.task,
                out=args.out or True,
                resume=args.resume,
                device=args.device,
                progress=progress,
                **options,
            )
    except Finished as finished:
        note(str(finished))
        if args.json:
            print('{"status": "finished"}', file=args.stdout)
        return 0
    write_result(result, Path(str(result.folder), CURVE_FILE))
    print_result(result, args)
    if args.json and (result.missed or result.status != "finished"):
        note(result.verdict())
    if result.status != "diverged":
        words = [str(result.folder), *["--task", args.task] * is_own(args.task)]
        note(f"Saved in {result.folder}. Next: toy analyze {shlex.join(words)}")
    return EXIT_STATUS[result.status]
