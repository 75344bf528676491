"""What a run says about itself."""

from toy.result import Block, Chart, Figure, Lines, Table, counted, listing, percent
from toy.training.monitor import LOPSIDED, accuracies_in
lazy from toy.training.run import Run

SLICES_DRAWN = 6
FRESH = 0.001  # examples are called fresh if training saw less than this share of them
MOST = 0.5


def verdict(run: Run) -> str:
    step = f"step {run.steps_done:,}" + (f" of {run.recipe.steps:,}" if run.recipe.steps else "")
    if run.status == "diverged":
        return f"The run diverged at {step}. Train again with a lower lr and embed_lr."
    if run.status == "interrupted":
        return f"Interrupted at {step}." + (" Add --resume to go on." if run.resumable else "")
    sentences = [search(run), length(run), accuracy(run), exposure(run), miss(run)]
    return " ".join(sentence for sentence in sentences if sentence)


def search(run: Run) -> str:
    if not run.tried:
        return ""
    shape = f"{counted(run.recipe.layers, 'layer')} of {counted(run.recipe.heads, 'head')}"
    shape = shape if run.recipe.layers else "no attention at all"
    if run.missed:
        return f"No shape that was tried meets the goal. The closest has {shape}."
    if run.tried[-1].status != "finished":
        return f"The search ended early. The smallest model so far has {shape}."
    return f"The smallest model that met the goal has {shape}."


def length(run: Run) -> str:
    text = f"Trained {run.task.name} in {run.seconds:.1f} s and {counted(run.total_steps, 'step')}"
    if run.recipe.steps is None and not run.missed:
        text += ", until it met its goal"
    sentences = [f"{text}."]
    if run.restarts:
        ends = [
            f"{percent(start['accuracy'])} after {start['steps']:,} steps" for start in run.restarts
        ]
        sentences.append(
            f"It started over from other weights, and gave up {counted(len(ends), 'start')}, "
            f"stuck at {listing(ends)}."
        )
    if run.rounds:
        sentences.append(f"It was behind, and went on for {counted(run.rounds, 'more round')}.")
    if late := [str(step) for step in run.recipe.snapshot_steps if step > run.steps_done]:
        sentences.append(f"It ended before the snapshots at {listing(late)}: give steps for those.")
    return " ".join(sentences)


def accuracy(run: Run) -> str:
    metrics = run.metrics
    examples = f"{metrics['examples']:,} {'fresh examples' if is_fresh(run) else 'examples'}"
    text = f"On {examples}, accuracy is {percent(metrics['accuracy'], 2)}"
    if metrics["sequence_accuracy"] != metrics["accuracy"]:
        text += f" ({percent(metrics['sequence_accuracy'], 2)} of whole sequences)"
    if metrics["majority"] > MOST:
        text += f"; always giving the commonest answer scores {percent(metrics['majority'], 2)}"
    return f"{text}."


def is_fresh(run: Run) -> bool:
    return (run.seen or 0) < FRESH


def exposure(run: Run) -> str:
    if is_fresh(run) and not run.recipe.test_share:
        return ""
    text = f"Training saw {percent(run.seen)} of those inputs"
    if run.recipe.test_share:
        return (
            f"{text}. Accuracy is {percent(run.train_accuracy, 2)} on the inputs open to training, "
            f"and {percent(run.test_accuracy, 2)} on those held out."
        )
    if (run.seen or 0) > MOST:
        return f"{text}, so it may have memorised them: --set test_share=0.3 holds some out."
    return f"{text}."


def miss(run: Run) -> str:
    if not run.missed:
        return ""
    reached = accuracies_in(run.metrics)
    misses = [  # never rounded up to the goal
        f"{name} {percent(min(reached[name], goal - 1e-4), 2)} < {goal:.1%}"
        for name, goal in run.missed.items()
    ]
    if run.recipe.test_share and (run.train_accuracy or 0) >= max(run.missed.values()):
        advice = "It knows its training inputs only. More steps or weight_decay may change that."
    elif run.recipe.steps is not None:
        advice = "Try more steps or another seed."
    elif run.total_steps + run.recipe.patience > run.recipe.max_steps:
        advice = f"Its budget is max_steps={run.recipe.max_steps}. Raise it, or try a larger model."
    else:
        advice = "It had stopped improving. Try a larger model, or a long fixed number of steps."
    return f"The run missed its target: {', '.join(misses)}. {advice}"


def describe(run: Run) -> list[Block]:
    blocks: list[Block] = [verdict(run)]
    if run.tried:
        rows = []
        for trial in run.tried:
            outcome = "met" if trial.reached_goal else "missed"
            outcome = outcome if trial.status == "finished" else trial.status
            rows.append(
                [trial.layers, trial.heads, trial.steps, percent(trial.accuracy, 2), outcome]
            )
        blocks.append(Table(["layers", "heads", "steps", "accuracy", "goal"], rows))
    tables = {"slice": run.metrics.get("slices")}
    if run.metrics.get("majority", 0) > LOPSIDED or len(run.metrics.get("answers", ())) <= 3:
        tables["answer"] = run.metrics.get("answers")
    for kind, shares in tables.items():
        if shares:
            blocks.append(
                Table([kind, "accuracy"], [[n, percent(a, 2)] for n, a in shares.items()])
            )
    return [*blocks, Figure(curves(run))] if run.history else blocks


def curves(run: Run) -> list[Chart]:
    history = run.history
    steps = [entry["step"] for entry in history]

    def series(key: str) -> tuple[list[int], list[float]]:
        return steps, [float("nan") if entry[key] is None else entry[key] for entry in history]

    if run.recipe.test_share:
        losses = {"train": series("train_loss"), "test": series("test_loss")}
        accuracies = {"train": series("train_accuracy"), "test": series("test_accuracy")}
    else:
        losses, accuracies = {"": series("loss")}, {"overall": series("accuracy")}
        for name in list(history[0]["slices"])[:SLICES_DRAWN]:
            accuracies[name] = (steps, [entry["slices"][name] for entry in history])
    return [
        Lines("Loss on scored tokens", losses, "step", log="y"),
        Lines("Accuracy", accuracies, "step"),
    ]
