"""Every command's arguments."""

import argparse
import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_INPUTS, _OUTPUTS = ("votes", "features", "gold", "model"), ("output", "checkpoint", "annotators", "queue")


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _add_votes(parser: Any) -> None:
    parser.add_argument("votes", metavar="VOTES", help="CSV, TSV, Parquet or JSON Lines, or a platform's export")
    parser.add_argument("--gold", metavar="FILE", help="trusted labels for some items: columns item and label")
    group = parser.add_argument_group("reading the votes")
    for role in ("item", "annotator", "label"):
        group.add_argument(f"--{role}", metavar="NAME", help=f"the {role} column, if it has no usual name")
    group.add_argument("--wide", action="store_true", help="every column but the item's is an annotator")
    kinds = "what the labels are. By default lists and A|B are tags, and the rest classes"
    group.add_argument("--kind", choices=("classes", "tags", "ratings"), help=kinds)
    group.add_argument("--classes", nargs="+", metavar="CLASS", help="every class or tag. Ratings go from low to high")
    group.add_argument("--tag", metavar="NAME", help="take one tag alone, as a yes-or-no question")
    group.add_argument("--abstain", action="append", metavar="ANSWER", help="one more answer that is no vote")
    group.add_argument("--keep-repeats", action="store_true", help="count an annotator's every row on an item")


def _add_features(parser: Any, required: bool = True) -> None:
    group = parser.add_argument_group("reading the features")
    about = "a table with a row for each item, or a .npy array whose row numbers are the item ids"
    group.add_argument("--features", metavar="FILE", required=required, help=about)
    group.add_argument("--features-item", metavar="NAME", help="the item column, if it has no usual name")
    group.add_argument("--drop", action="append", default=[], metavar="NAME", help="a column to leave out")
    group.add_argument("--decimal", choices=".,", help="the decimal mark, where the table leaves it unclear")


def _add_training(parser: Any) -> None:
    group = parser.add_argument_group("training", "What is not given is chosen from held-out votes.")
    group.add_argument("--objective", metavar="NAME", help="crowd (the default), or tgce")
    group.add_argument("--q", type=float, help="of the crowd loss or of TGCE, from 0 to 1")
    group.add_argument("--convolutional", action="store_true", help="the trunk for images")
    for name, kind in (("max-epochs", int), ("batch-size", int), ("learning-rate", float), ("seed", int)):
        group.add_argument(f"--{name}", type=kind, metavar="N")
    group.add_argument("--held-out", type=float, metavar="SHARE", help="0 turns choosing and stopping off")
    group.add_argument("--checkpoint", metavar="FILE", help="save the run here, and resume it if the file exists")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gcecore", description="Learn from crowds of unreliable annotators.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, output: str = "", is_needed: bool = False) -> Any:
        parser = commands.add_parser(name, help=about, description=about.capitalize() + ".")
        if output:
            parser.add_argument("-o", "--output", metavar="FILE", required=is_needed, help=output)
            parser.add_argument("--encoding", type=_encoding, default="utf-8", help="of text files (utf-8)")
        return parser

    labels = "CSV of item, label and confidence (standard output)"
    command("demo", "train on simulated annotators, with no download")

    aggregate = command("aggregate", "turn votes into labels", labels)
    methods = "auto, majority, confidence, dawid-skene, one-coin, glad, mace, bwa or ebcc"
    aggregate.add_argument("--method", metavar="NAME", default="auto", help=methods)
    aggregate.add_argument("--max-iter", type=int, metavar="N", help="at most this many iterations")
    aggregate.add_argument("--tol", type=float, metavar="X", help="stop once no probability moves this much")
    _add_votes(aggregate)

    report = command("report", "show whom to trust and what to relabel", "the HTML page", True)
    report.add_argument("--annotators", metavar="FILE", help="also write every annotator's line, as CSV")
    report.add_argument("--queue", metavar="FILE", help="also write the whole queue, as CSV")
    report.add_argument("--model", metavar="MODEL", help="with --features: use its predictions in the queue")
    _add_votes(report)
    _add_features(report, required=False)

    train = command("train", "train a classifier on votes and features", "the model file", True)
    _add_votes(train)
    _add_features(train)
    _add_training(train)

    predict = command("predict", "label items with a trained model", labels)
    predict.add_argument("model", metavar="MODEL")
    _add_features(predict)
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Outputs are checked now, so that a long run does not end with nowhere to write, or on top of its input."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    given = vars(arguments)
    taken = {Path(given[name]).resolve(): name for name in _INPUTS if given.get(name)}
    for name in filter(given.get, _OUTPUTS):
        path = Path(given[name]).resolve()
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else "its folder does not exist"
            parser.exit(2, f"gcecore: error: cannot write {given[name]}: {problem}\n")
        if taken.setdefault(path, name) != name:
            parser.exit(2, f"gcecore: error: cannot write {given[name]}: it is the {taken[path]} file too\n")
    return arguments
