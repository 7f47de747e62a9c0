"""What the fused kernels of every loss share.

A tile of items stays in the L1 cache through three steps: its softmax, its votes (`votes.py`), and its class
gradient. The first and last are in `columns.py` for small K, and in `rows.py` for large K. `driver.py` runs
them around a loss's own passes, which are in its folder under `ops/`.

A vote's *pull* on a class is minus its loss's derivative by that class's log-probability.
"""
