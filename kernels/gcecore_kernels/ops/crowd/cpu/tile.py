import math

from ....cpu.loss import columns as blocks
from ....cpu.loss.tile import Part, Tile, in_columns
from ....cpu.loss.votes import Settings
from ....cpu.runtime.buffers import read_codes
from ....cpu.runtime.jit import inline
from ....cpu.runtime.simd import LANES, count, load, store
from . import long_rows, short_rows
from .exact import redo_vote
from .smoothing import smooth
from .state import Columns, Factors, Logits


@inline
def run_tile(
    tile: Tile, part: Part, settings: Settings, columns: Columns, factors: Factors | None, logits: Logits, chunk: int
) -> None:
    places = read_codes(columns.roster.places, part.start, part.slots, tile.index)
    for i in range(0, part.items, LANES):
        store(tile.scale + i, 1 / (1 + load(tile.rest + i)))
    is_short = part.classes <= short_rows.MOST_CLASSES
    if is_short:
        short_rows.run_votes(tile, part, settings, places, columns, factors, chunk)
        pulls, item_step, class_step = tile.own_pulls, 1, short_rows.LINE
    else:
        long_rows.run_votes(tile, part, settings, places, columns, factors, chunk)
        pulls, item_step, class_step = long_rows.pull_rows(tile, part.classes), columns.width, 1
    for at in range(0, part.slots, LANES):
        if count(load(tile.losses + at) == load(tile.losses + at)) < LANES:
            for slot in range(at, min(at + LANES, part.slots)):
                if math.isnan(tile.losses[slot]):
                    row = pulls + tile.item[slot] * item_step
                    redo_vote(
                        tile, part, settings, slot, places[slot], row, class_step, columns, factors, logits, chunk
                    )
    if settings.wants_gradient and is_short:
        short_rows.collect_pulls(tile, part)
    elif settings.wants_gradient:
        long_rows.collect_pulls(tile, part, columns.width)
    if settings.smoothing:
        smooth(tile, part, settings)
    if settings.wants_gradient and in_columns(part.classes):
        blocks.class_gradient(tile, part.d_class, part.items, part.classes)
    elif settings.wants_gradient:
        long_rows.class_gradient(tile, part, columns.width)
