"""Where shipped files live, and how files are written."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries the data inside the package; a clone keeps it at the top level.
DATA = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent
CHECKPOINTS = DATA / "checkpoints"


def shipped_models() -> dict[str, Path]:
    paths = {path.stem: path for path in CHECKPOINTS.glob("*.safetensors")}
    return dict(sorted(paths.items()))


def write_atomically(path: Path, content: bytes | str) -> None:
    """Leaves either the old file or the whole new one, whenever the process dies."""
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
