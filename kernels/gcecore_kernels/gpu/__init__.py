"""What the Triton kernels of every loss share. `launch.py` runs them for any framework, and never waits for the device.

A loss's own kernels are in its folder under `ops/`. Arithmetic is in float32, and positions are 64 bits wide.
"""
