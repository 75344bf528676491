"""The story of a addition model."""

from toy.studies.story import general as tell

__all__ = ["tell"]
