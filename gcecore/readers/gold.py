"""Trusted labels from a table."""

from collections.abc import Iterable
from typing import Any

from ..data.answers import spelt_as
from ..data.columns import check_rows, find_column
from ..data.ids import encode_trimmed, tidy
from .tables import Source, read_columns, reading


def read_gold(path: Source, classes: Iterable[Any] = (), *, encoding: str = "utf-8") -> dict[Any, Any]:
    """{item id: class} from a table of items and labels. A label takes the spelling of the class that it matches."""
    with reading(path):
        columns = read_columns(path, encoding)
        names = list(columns)
        item, label = (find_column(names, role, None) for role in ("item", "label"))
        if item is not None and label is None and len(names) == 2:
            [label] = set(names) - {item}
        if item is None or label is None:
            raise ValueError(f"gold needs the columns item and label, but has {names}")
        check_rows(columns, (item, label))
        items, labels = encode_trimmed(columns[item]), encode_trimmed(columns[label])
        if (items.codes[labels.codes >= 0] < 0).any():
            raise ValueError("a gold label has no item")
        labels = spelt_as(tidy(classes), labels)
        gold: dict[Any, Any] = {}
        for key, value in zip(*(x.values[x.codes[labels.codes >= 0]].tolist() for x in (items, labels)), strict=True):
            if gold.setdefault(key, value) != value:
                raise ValueError(f"item {key!r} has two gold labels, {gold[key]!r} and {value!r}")
        return gold
