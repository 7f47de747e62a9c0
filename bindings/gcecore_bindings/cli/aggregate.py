"""`gcecore aggregate`."""

from argparse import Namespace

import gcecore
from gcecore.data.ids import objects
from gcecore.data.tags import BAR

from .inputs import tell, votes_and_gold
from .spreadsheet import write_labels


def run(arguments: Namespace) -> None:
    votes, gold = votes_and_gold(arguments)
    result = gcecore.aggregate(votes, arguments.method, gold, arguments.max_iter, arguments.tol)
    if votes.tags is not None:
        labels = objects(None if tags is None else BAR.join(map(str, tags)) for tags in result.labels)
        write_labels(result.item_ids, labels, result.confidence, arguments.output)
        return
    if (worth := result.independent_votes) and worth < 0.9 * (each := result.crowd.item_votes.mean()):
        tell(f"Annotators share mistakes: an item's {each:,.1f} votes are worth about {worth:,.1f} independent ones")
    more = {} if result.ratings is None else {"value": result.ratings.values, "error": result.ratings.errors}
    write_labels(result.item_ids, result.labels, result.confidence, arguments.output, **more)
