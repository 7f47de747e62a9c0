"""What the kernels for a `Grid` share. `views.py` moves a run of neighbouring items into blocks and back.

A vector then holds one column of `LANES` items, so there is no ragged loop. The softmax and the class gradient are
those of `loss/columns.py`. `driver.py` runs them around a loss's own passes, which are in its folder under `ops/`.
"""
