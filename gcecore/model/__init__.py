"""The functional model layer: a chained network as pure functions over pytrees, and its training."""

from .attribution import grad_cam
from .fitting import fit
from .network import apply, init
from .prediction import Model, posterior, predict, predict_proba, predict_values, reliability, summarize_annotators
from .rows import Table, row_adam
from .settings import Settings
from .storage import load, save
from .trunks import MLP, ConvNet, Trunk

__all__ = [
    "MLP",
    "ConvNet",
    "Model",
    "Settings",
    "Table",
    "Trunk",
    "apply",
    "fit",
    "grad_cam",
    "init",
    "load",
    "posterior",
    "predict",
    "predict_proba",
    "predict_values",
    "reliability",
    "row_adam",
    "save",
    "summarize_annotators",
]
