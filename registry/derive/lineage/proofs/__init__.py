"""Proves from samples of the weights that a model was computed from others.

`rounding`, `folds` and `mixes` are pure arithmetic. `parents` decides what that proves.
All of them load numpy, so they are imported only when there is a model to explain.
"""
