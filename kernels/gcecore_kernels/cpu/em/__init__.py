"""The passes over the votes that every aggregation method is built from. All work in float64.

A *cell* is an annotator together with an answer that they gave. With A the sparse matrix of items by
cells, an E step is A times a table of weights, and an M step is A's transpose times the posteriors.
Both are gathers, so each output row has one writer, and results do not depend on the thread count.

The default method has passes of its own, since a vote's weight there depends on its item. `records.py` has its model.
"""
