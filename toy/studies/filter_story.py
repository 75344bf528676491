"""The story of a filter model."""

from toy.studies.story import general as tell

__all__ = ["tell"]
