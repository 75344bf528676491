"""Tasks in users' files, named `file.py:Name`. Only the user's naming one ever runs such a file."""

import dataclasses
import hashlib
import inspect
import sys
import threading
import traceback
import types
from contextlib import redirect_stdout
from pathlib import Path

from toy.errors import ToyError, choose
from toy.tasks import function
from toy.tasks.task import Task

MAX_SOURCES = 20_000_000  # bytes that travel with a task
PREFIX = "toy_task_"  # of the modules that users' files become
LOADING = threading.RLock()


def is_own(name: str) -> bool:
    return ":" in name or name.strip().lower().endswith(".py")


def locate(name: str) -> tuple[Path, str]:
    """The file, and the name within it, which may be left out."""
    name = name.strip()
    file, _, member = (name, "", "") if name.lower().endswith(".py") else name.rpartition(":")
    path = Path(file.strip()).expanduser()
    if not path.is_file():
        raise ToyError(f"The task file {path} does not exist. Name a task as file.py:Name.")
    return path.resolve(), member.strip()


def run_file(path: Path) -> types.ModuleType:
    """Runs the file once for each content that it has. As a script would, it sees its folder."""
    source = path.read_bytes()
    name = PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    with LOADING, redirect_stdout(sys.stderr):
        if name not in sys.modules:
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(path)
            sys.path.insert(0, str(path.parent))
            try:
                exec(compile(source, path, "exec"), vars(module))
            except (Exception, SystemExit) as error:
                del sys.modules[name]
                cause = blame(error) or f"{path.name}: {error}"
                raise ToyError(f"{cause}. Correct the file.") from error
            finally:
                sys.path.append(sys.path.pop(sys.path.index(str(path.parent))))
        return sys.modules[name]


def own_class(name: str) -> type[Task]:
    path, member = locate(name)
    module = run_file(path)
    candidates = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, Task)
        or (isinstance(value, type) and issubclass(value, Task) and value is not Task)
        or (inspect.isfunction(value) and value.__module__ == module.__name__)
    }
    if member in vars(module) and member not in candidates:
        raise ToyError(f"{member} in {path.name} is no task. Write a function, or extend toy.Task.")
    if not member and len(candidates) != 1:
        raise ToyError(f"Add the task's name, as in {path.name}:{next(iter(candidates), 'Name')}.")
    member = member or next(iter(candidates))
    found = candidates.get(member) or candidates[choose(f"task in {path.name}", member, candidates)]

    if inspect.isfunction(found):
        try:
            inspect.signature(found).bind([])
        except TypeError:
            raise ToyError(f"{member} must take one argument: the list of symbols.") from None
        found = vars(module)[member] = function.task(found)
    if isinstance(found, Task):
        if any(getattr(found, f.name) != f.default for f in dataclasses.fields(found)):
            raise ToyError(f"{member} has options of its own. Name its class, and use --set.")
        found = type(found)
    cls: type[Task] = found
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(frozen=True)(cls)
    for option in dataclasses.fields(cls):
        if option.default is option.default_factory:  # both are MISSING
            raise ToyError(f"The option {option.name!r} of {member} has no default. Give it one.")
    return cls


def blame(error: BaseException) -> str | None:
    """The error with its place in a user's task file, or None if it did not pass through one."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {str(error).rstrip('.')}" if places else None


def sources(name: str) -> dict[str, bytes]:
    """The task's file, and in turn each file beside it that one of these names or imports."""
    path, _ = locate(name)
    found, waiting = {path.name: path.read_bytes()}, [path]
    while waiting:
        text = waiting.pop().read_text(errors="replace")
        imported = {word for line in text.splitlines() if "import " in line
                    for word in line.replace(",", " ").replace(".", " ").split()}  # fmt: skip
        for entry in sorted(path.parent.iterdir()):
            if entry.stem in imported - {"toy"} and entry.suffix in ("", ".py"):
                files = sorted(entry.rglob("*.py")) if entry.is_dir() else [entry]
            else:
                quoted = any(f"{mark}{entry.name}{mark}" in text for mark in "'\"")
                files = [entry] if quoted and entry.is_file() else []
            for file in files:
                if (key := file.relative_to(path.parent).as_posix()) in found:
                    continue
                if file.stat().st_size + sum(map(len, found.values())) > MAX_SOURCES:
                    raise ToyError(
                        f"With {key}, the task's files pass {MAX_SOURCES:,} bytes. Move it to "
                        "another folder, which every worker can read."
                    )
                found[key] = file.read_bytes()
                waiting += [file] * (file.suffix == ".py")
    return found
