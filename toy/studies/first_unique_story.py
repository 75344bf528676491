"""The story of a first_unique model."""

from toy.studies.story import general as tell

__all__ = ["tell"]
