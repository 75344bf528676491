"""Where shipped files live, and how files are written."""

import os
from pathlib import Path

from toy.errors import ToyError

PACKAGE = Path(__file__).parent
# A wheel carries the data inside the package; a clone keeps it at the top level.
DATA = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent
CHECKPOINTS = DATA / "checkpoints"


def shipped_models() -> dict[str, Path]:
    paths = {path.stem: path for path in CHECKPOINTS.glob("*.safetensors")}
    return dict(sorted(paths.items()))


def unused(name: str | os.PathLike[str]) -> Path:
    """The path `name`, if writing there would replace nothing."""
    path = Path(name).expanduser()
    if path.exists():
        raise ToyError(f"{path} already exists. Choose another path.")
    return path


def write_atomically(path: Path, content: bytes | str) -> None:
    """Leaves either the old file or the whole new one, whenever the process dies."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
