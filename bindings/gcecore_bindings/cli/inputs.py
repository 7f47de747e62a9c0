"""Reading the files that the arguments name."""

import sys
from argparse import Namespace
from typing import Any

import gcecore
from gcecore.data.answers import ABSTENTIONS
from gcecore.data.features import Column
from gcecore.data.tags import gold_by_tag


def tell(message: object) -> None:
    """Standard output is kept for results."""
    print(message, file=sys.stderr)


def votes_and_gold(arguments: Namespace) -> tuple[gcecore.Annotations, dict[Any, Any] | None]:
    options = {name: getattr(arguments, name) for name in ("item", "annotator", "label", "wide", "classes", "kind")}
    votes = gcecore.read_annotations(
        arguments.votes,
        encoding=arguments.encoding,
        abstain=(*ABSTENTIONS, *arguments.abstain) if arguments.abstain else ABSTENTIONS,
        repeats="keep" if arguments.keep_repeats else "merge",
        **options,
    )
    tell(f"Read {votes.summary()}")
    gold, classes = None, votes.classes if votes.tags is None else ()
    if arguments.gold is not None:
        gold = gcecore.read_gold(arguments.gold, classes, encoding=arguments.encoding)
    if arguments.tag is None:
        return votes, gold
    return votes.for_tag(arguments.tag), gold and gold_by_tag(gold, votes.tags)[votes.place_of_tag(arguments.tag)]


def features(arguments: Namespace, like: tuple[Column, ...] = ()) -> gcecore.Features:
    options = {name: getattr(arguments, name) for name in ("drop", "decimal", "encoding")}
    return gcecore.read_features(arguments.features, item=arguments.features_item, like=like, **options)
