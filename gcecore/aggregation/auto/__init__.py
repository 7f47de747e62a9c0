"""The default method: one hierarchical model of an annotator, which is also the crowd loss's.

`fitting.py` has the steps in order. Each of the other files answers one question about the votes.
"""
