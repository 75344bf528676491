"""The story of a motif model."""

from toy.studies.story import general as tell

__all__ = ["tell"]
