"""Tasks by name: a built-in one, or a user's `file.py:Name`."""

from collections.abc import Mapping
from typing import Any

from toy.errors import choose
from toy.options import build
from toy.tasks.addition import Addition
from toy.tasks.check import check_task
from toy.tasks.filter import Filter
from toy.tasks.first_unique import FirstUnique
from toy.tasks.motif import Motif
from toy.tasks.mysteries import Champion, Ledger, Trail
from toy.tasks.own import is_own, own_class
from toy.tasks.statements import Statements
from toy.tasks.task import Task

TASKS: Mapping[str, type[Task]] = {
    task.name: task
    for task in (Motif, FirstUnique, Addition, Filter, Statements, Champion, Trail, Ledger)
}


def task_class(name: str) -> type[Task]:
    return own_class(name) if is_own(name) else TASKS[choose("task", name, TASKS)]


def checked(task: Task) -> Task:
    """`task`, once a user's own has passed the checks."""
    return check_task(task) if task.is_own else task


def get_task(name: str, **options: Any) -> Task:
    """A task by name, such as `get_task("motif", period=16)` or `get_task("my.py:Sorting")`."""
    return checked(build(task_class(name), options))
