"""The built-in tasks, by name."""

from collections.abc import Mapping
from typing import Any

from toy.errors import choose
from toy.options import build
from toy.tasks.addition import Addition
from toy.tasks.filter import Filter
from toy.tasks.first_unique import FirstUnique
from toy.tasks.motif import Motif
from toy.tasks.task import Task

TASKS: Mapping[str, type[Task]] = {
    task.name: task for task in (Motif, FirstUnique, Addition, Filter)
}


def task_class(name: str) -> type[Task]:
    return TASKS[choose("task", name, TASKS)]


def get_task(name: str, **options: Any) -> Task:
    """A task by name, such as `get_task("motif", period=16)`."""
    return build(task_class(name), options)
