"""CSV and its relatives. CleverCSV finds the separator, and Arrow parses."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice, tee
from pathlib import Path
from typing import Any

import clevercsv
import pyarrow as pa
import pyarrow.csv

from ..data.columns import ShortRow, TextColumns, columns_of

_BLOCK = 1 << 23  # bytes that Arrow parses at a time, and so the longest row
_SAMPLE_ROWS = 100  # the header is among these


def _open(path: Path, encoding: str) -> Any:
    return pa.transcoding_input_stream(pa.input_stream(path), encoding, "utf-8")


def _filled(row: list[str]) -> set[int]:
    return {place for place, cell in enumerate(row) if cell.strip()}


def _header_of(rows: list[list[str]]) -> int:
    """The first row that names all the columns in use below it. pandas leaves the first one unnamed."""
    filled = [_filled(row) for row in rows]
    for place, named in enumerate(filled):
        below = Counter(column for row in filled[place + 1 :] for column in row - named - {0})
        if named - {0} and all(2 * times < len(rows) - place - 1 for times in below.values()):
            return place
    raise ValueError("there is no header row that names the columns, separated by commas, semicolons, tabs or bars")


def read_delimited(path: Path, encoding: str) -> TextColumns:
    """Every cell as text. A title above the header is skipped, and a short row ends in blanks."""
    with _open(path, encoding) as stream:
        start = stream.read(_BLOCK)
    text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)
    if "\0" in text:  # as in UTF-16 with no mark
        raise UnicodeError
    lines = list(islice(io.StringIO(text, newline=""), 100 * _SAMPLE_ROWS))
    sample = "".join(line for line in lines[:_SAMPLE_ROWS] if line.strip())
    sample = re.sub(r"['~\\]", "_", sample)  # only double quotes quote here, and nothing escapes
    dialect = clevercsv.Detector().detect(sample[: 1 << 16], delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","

    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK))
    reader = csv.reader(lines, delimiter=separator)
    rows = [(row, reader.line_num) for row in islice(reader, _SAMPLE_ROWS)]
    place = _header_of([row for row, _ in rows])
    header, header_end = rows[place]
    header = header[: max(_filled(header)) + 1]
    widths = Counter(len(row) for row, _ in rows[place + 1 :] if _filled(row))
    names = list(map(str, range(max(widths, key=widths.__getitem__, default=len(header)))))
    if header_end == len(lines):
        raise ValueError("there are no rows below the header")

    uneven: list[str] = []  # rows of another width, which Arrow hands back

    def keep(row: Any) -> str:
        uneven.append(row.text)
        return "skip"

    with _open(path, encoding) as stream:
        stream.read(len("".join(lines[:header_end]).encode()) + 3 * start.startswith(codecs.BOM_UTF8))
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=keep),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    others = [row for row in csv.reader(uneven, delimiter=separator) if _filled(row)]
    columns = TextColumns(columns_of(_fit_header(table, header, others)))
    spare = (value for column in table.columns[len(header) :] for value in column.unique().to_pylist())
    if others or len(names) < len(header) or any(value.strip() for value in spare):
        columns.short_rows = _survey(path, encoding, separator, header_end, len(header))
    return columns


def _survey(path: Path, encoding: str, separator: str, header_end: int, width: int) -> list[ShortRow]:
    """Arrow cannot number the rows that it hands back, so an uneven file is read again, line by line."""
    found: dict[tuple[int, bool], ShortRow] = {}
    with io.TextIOWrapper(_open(path, encoding), "utf-8", newline="") as file:
        lines, copies = tee(islice(file, header_end, None))
        reader, done = csv.reader(lines, delimiter=separator), 0
        for row in reader:
            line, (*_, last) = header_end + done + 1, islice(copies, reader.line_num - done)
            done = reader.line_num
            if extra := [cell for cell in row[width:] if cell.strip()]:
                raise ValueError(
                    f"line {line:,} has the value {extra[0]!r} past the header's {width} columns. "
                    "Name its column, or put quotes round values that hold the separator"
                )
            if len(row) < width and _filled(row):
                kind = len(row), not last.endswith(("\n", "\r"))
                found.setdefault(kind, ShortRow(line, *kind))
    return list(found.values())


def _fit_header(table: pa.Table, header: list[str], others: list[list[str]]) -> pa.Table:
    """The table with the other rows after it, and with as many columns as the header."""
    blank = pa.chunked_array([pa.repeat("", len(table) if table.num_columns < len(header) else 0)])
    columns = []
    for place in range(len(header)):
        ends = pa.array([row[place] if place < len(row) else "" for row in others], pa.string())
        columns.append(pa.chunked_array([*(table[place] if place < table.num_columns else blank).chunks, ends]))
    return pa.table(columns, header)
