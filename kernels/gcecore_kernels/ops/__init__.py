"""The losses. Each folder declares one, with its formula and its kernels."""
