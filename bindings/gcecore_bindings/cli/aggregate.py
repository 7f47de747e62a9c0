"""`gcecore aggregate`."""

from argparse import Namespace

import gcecore

from .inputs import tell, votes_and_gold
from .spreadsheet import write_labels


def run(arguments: Namespace) -> None:
    votes, gold = votes_and_gold(arguments)
    result = gcecore.aggregate(votes, arguments.method, gold, arguments.max_iter, arguments.tol)
    if (worth := result.independent_votes) and worth < 0.9 * (each := result.crowd.item_votes.mean()):
        tell(f"Annotators share mistakes: an item's {each:,.1f} votes are worth about {worth:,.1f} independent ones")
    write_labels(result.item_ids, result.labels, result.confidence, arguments.output)
