"""Votes from a file."""

from typing import Any

from ..data.annotations import Annotations
from .tables import Source, read_columns, reading


def read_annotations(path: Source, *, encoding: str = "utf-8", **options: Any) -> Annotations:
    """Read votes from CSV, TSV, Parquet or JSON Lines, gzipped or not, or an MTurk, Toloka or Label Studio export.

    The values of a text file stay text, as typed. The options are those of `Annotations.from_frame`.
    """
    with reading(path):
        votes = Annotations.from_frame(read_columns(path, encoding), **options)
        if not votes.n_items:
            raise ValueError("there are no rows below the header")
        return votes
