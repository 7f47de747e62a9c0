"""Any table file as named columns."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..data.columns import Columns, columns_of
from ..data.ids import objects

Source = str | PathLike[str]


@contextmanager
def reading(path: Source) -> Iterator[None]:
    """Name the file in any error about its content."""
    try:
        yield
    except (ValueError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"{path} is not text in the expected encoding, UTF-8 by default. Name its own with the "
                "encoding option, such as --encoding cp1252 or --encoding utf-16"
            ) from None
        raise ValueError(f"{path}: {error}") from None
    except OSError as error:
        if error.errno:
            raise
        raise ValueError(f"{path}: {error}") from None  # Arrow's, such as for a damaged gzip stream


def read_columns(path: Source, encoding: str) -> Columns:
    """Read by the file's ending: Parquet, JSON, JSON Lines, or else delimited text. A further .gz is unpacked."""
    path = Path(path)
    path.open("rb").close()  # for the system's own words about a missing file
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending in (".xls", ".xlsx", ".ods"):
        raise ValueError("save the spreadsheet as CSV first")
    if ending not in (".parquet", ".json", ".jsonl", ".ndjson"):
        from .delimited import read_delimited

        return read_delimited(path, encoding)
    with pa.input_stream(path) as stream:
        if ending == ".parquet":
            import pyarrow.parquet

            return columns_of(
                pyarrow.parquet.read_table(stream if stream.seekable() else pa.BufferReader(stream.read()))
            )
        text = stream.read().decode(encoding).removeprefix("\ufeff")
    lines = () if ending == ".json" else enumerate(re.split(r"\r\n?|\n", text), 1)
    records = [_parse(line, number) for number, line in lines if line.strip()] if lines else _parse(text)
    if records == []:
        raise ValueError("there are no rows")
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("JSON must hold a list of objects, one for each row or task")
    names = dict.fromkeys(name for record in records for name in record)
    return {name: objects(record.get(name) for record in records) for name in names}


def _parse(text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {first_line + error.lineno - 1:,} is not valid JSON: {error.msg}") from None
