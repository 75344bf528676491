"""Options as people type them, turned into the typed fields of a dataclass."""

import dataclasses
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from toy.errors import ToyError, choose

T = TypeVar("T")

TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number such as 0.01"}


def names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """An instance of the dataclass `cls`, from values that may still be text."""
    hints = typing.get_type_hints(cls)
    given = {choose("option", key, names(cls)): value for key, value in values.items()}
    return cls(**{key: convert(key, value, hints[key]) for key, value in given.items()})


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`."""
    text = str(value).strip().lower()
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        kind = next(member for member in members if member is not types.NoneType)
        return None if text == "none" else convert(name, value, kind)
    if origin is typing.Literal:
        by_text = {str(member): member for member in members}
        return by_text[choose(name, text, by_text)]
    if origin in (tuple, list):
        parts = value if isinstance(value, list | tuple) else re.findall(r"[^\s,+]+", str(value))
        return origin(convert(name, part, members[0]) for part in parts)
    try:
        if kind is bool:
            return TRUTH[text]
        if kind is int:
            return whole_number(text)
        if kind is float:
            return float(text)
    except (KeyError, ValueError):
        raise ToyError(f"Option {name} is {value!r}; give {EXPECTED[kind]}.") from None
    return str(value).strip() if kind is str else value


def whole_number(text: str) -> int:
    """Reads 2000, 2,000, 2_000 and 2e3. Not 2.000, which means two things."""
    text = text.strip()
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        return int(text.replace(",", ""))
    if re.fullmatch(r"\d+[eE]\d", text):
        return int(float(text))
    return int(text)


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    """`["period=16"]` as `{"period": "16"}`."""
    pairs = [setting.partition("=") for setting in settings]
    for key, equals, _ in pairs:
        if not equals:
            raise ToyError(f"--set {key!r} has no value. Write KEY=VALUE, as in --set period=16.")
    return {key.strip(): value for key, _, value in pairs}


def read_toml(path: Path) -> dict[str, Any]:
    """The options in a TOML file. Tables only group them: `[model] heads = 4` is `heads = 4`."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ToyError(
            f"{path} is not TOML in UTF-8: {error}. Write lines such as steps = 500."
        ) from None
    flat: dict[str, Any] = {}
    for name, entry in document.items():
        for key, value in entry.items() if isinstance(entry, dict) else [(name, entry)]:
            if key in flat:
                raise ToyError(f"{path} sets {key!r} twice. Keep one.")
            flat[key] = value
    return flat
