"""`gcecore predict`."""

from argparse import Namespace

from gcecore import model

from .inputs import features
from .spreadsheet import write_labels


def run(arguments: Namespace) -> None:
    fitted = model.load(arguments.model)
    items = features(arguments, fitted.columns)
    proba = model.predict_proba(fitted, items)
    more = {} if fitted.scale is None else {"value": proba @ fitted.scale}
    write_labels(items.item_ids, fitted.classes[proba.argmax(1)], proba.max(1), arguments.output, **more)
