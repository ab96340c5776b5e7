"""Rank every shot of an archive by concept, from a few labels."""

from klnp_spark.archive import Archive
from klnp_spark.errors import KlnpError

__all__ = ["Archive", "KlnpError"]
