"""Checkpoints: one safetensors file, with JSON metadata. Reading one never runs code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from toy.errors import ToyError, unknown
from toy.files import shipped_models, write_atomically
from toy.model.config import AttentionMask
from toy.model.transformer import Transformer
from toy.options import build
from toy.result import plain
from toy.tasks import TASKS, checked, task_class
from toy.tasks.task import Task
from toy.training.weights import from_tensors, to_tensors

FORMAT = 1
MODEL_FILE = "model.safetensors"

PathLike = str | os.PathLike[str]


def write_file(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    texts = {key: json.dumps(plain(value)) for key, value in {**metadata, "format": FORMAT}.items()}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, texts))


def read_file(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = {key: json.loads(text) for key, text in (file.metadata() or {}).items()}
            # Copied, so that the model does not hold the file open.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ToyError(
            f"{path} is truncated or is not a safetensors file ({error}). Copy or train it again."
        ) from None
    except json.JSONDecodeError:
        metadata = {}
    version = metadata.get("format")
    if type(version) is not int or version < 1:
        raise ToyError(f"{path} is not a toy checkpoint: it has no format number. Use toy train.")
    if version > FORMAT:
        raise ToyError(
            f"{path} has format {version}, from a later release; this one reads up to {FORMAT}. "
            "Upgrade toy-circuits."
        )
    return tensors, metadata


def save(
    model: Transformer, path: PathLike, task: Task | None = None, *, replace: bool = False
) -> None:
    """Write a checkpoint. An existing file is replaced only if you ask."""
    if Path(path).exists() and not replace:
        raise ToyError(f"{path} already exists. Choose another path.")
    config = model.config
    metadata = {**model.about, "vocab": config.vocab, "output_vocab": config.output_vocab}
    if task is not None:
        metadata["task"] = describe_task(task)
    if config.attention_mask:
        metadata["attention_mask"] = config.attention_mask
    write_file(Path(path), to_tensors(model), metadata)


def describe_task(task: Task) -> dict[str, Any]:
    own = TASKS.get(task.name) is not type(task)
    return {"name": task.name, "options": plain(task.options)} | ({"own": True} if own else {})


def find(name: PathLike) -> Path:
    """The file meant by a file name, a run folder or a shipped model's name."""
    path, shipped = Path(name).expanduser(), shipped_models()
    for candidate in (path / MODEL_FILE, path):
        if candidate.is_file():
            return candidate
    if (key := str(name).strip().lower().replace("_", "-")) in shipped:
        return shipped[key]
    if path.is_dir():
        raise ToyError(
            f"{path} holds no {MODEL_FILE}. Name a run folder, or finish it with --resume."
        )
    if path.suffix or len(path.parts) > 1:
        raise ToyError(f"{path} does not exist. Name a checkpoint, or a model from `toy list`.")
    raise unknown("model", str(name), shipped)


def read_model(path: Path) -> Transformer:
    tensors, about = read_file(path)
    try:
        vocab = strings(about.pop("vocab", None), "vocab")
        output_vocab = strings(about.pop("output_vocab", vocab), "output_vocab")
        mask = about.pop("attention_mask", None)
        if mask is not None:
            if not isinstance(mask, dict) or mask.keys() != {"queries", "keys"}:
                raise ToyError("its attention_mask must hold the lists 'queries' and 'keys'")
            mask = AttentionMask(**{key: strings(mask[key], "attention_mask") for key in mask})
        task = about.get("task") or {"name": "", "options": {}}
        if not isinstance(task, dict) or [type(task.get(k)) for k in ("name", "options")] != [
            str,
            dict,
        ]:
            raise ToyError("its task must hold a name and options")
        model = from_tensors(tensors, vocab=vocab, output_vocab=output_vocab, attention_mask=mask)
    except ToyError as error:
        raise ToyError(
            f"Cannot open {path}: {str(error).rstrip('.')}. Copy or train it again."
        ) from None
    model.about, model.path = about, path
    return model


def strings(value: Any, key: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(word, str) for word in value):
        raise ToyError(f"its {key} is not a list of strings")
    return tuple(value)


def load(
    name: PathLike, task: str | Task | None = None, options: Mapping[str, Any] | None = None
) -> tuple[Transformer, Any]:
    """A model and its task, or None if it has none. `options` change the task's."""
    model = read_model(find(name))
    stored = model.about.get("task") or {}
    if task is None and not stored.get("own") and stored.get("name") in TASKS:
        task = stored["name"]
    if isinstance(task, str):
        cls = task_class(task)
        task = build(
            cls,
            {**(stored["options"] if cls.name == stored.get("name") else {}), **(options or {})},
        )
    elif options:
        raise ToyError(f"The option {next(iter(options))!r} needs a task by name. Add --task.")
    if task is not None:
        require_fit(model, checked(task))
    return model, task


def require_fit(model: Transformer, task: Task) -> None:
    config = model.config
    for own, wanted in ((config.vocab, task.vocab), (config.output_vocab, task.output_vocab)):
        if own != tuple(wanted):
            raise ToyError(
                f"The model's vocabulary ({len(own)} tokens) is not that of the task {task.name!r} "
                f"({len(wanted)}). Name the task and options that it was trained on."
            )
    if task.n_ctx > config.n_ctx:
        raise ToyError(
            f"The task {task.name!r} has {task.n_ctx} positions, and the model only "
            f"{config.n_ctx}. Choose a shorter task."
        )
