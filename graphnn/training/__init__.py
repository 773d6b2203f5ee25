"""What is done with whole models: fitting, predicting, saving and pruning."""

from graphnn.training.attribution import Attribution, attribute
from graphnn.training.channels import prune_channels
from graphnn.training.cross_validation import CrossValidation, cross_validate
from graphnn.training.embedding import embed
from graphnn.training.fine_tuning import fine_tune
from graphnn.training.fitting import fit
from graphnn.training.layerwise import infer_by_layer
from graphnn.training.prediction import predict
from graphnn.training.prediction_files import write_predictions
from graphnn.training.pruning import densify, l1_penalty, prune
from graphnn.training.ranking import recommend
from graphnn.training.report import Report
from graphnn.training.saving import load, save

__all__ = [
    "Attribution",
    "CrossValidation",
    "Report",
    "attribute",
    "cross_validate",
    "densify",
    "embed",
    "fine_tune",
    "fit",
    "infer_by_layer",
    "l1_penalty",
    "load",
    "predict",
    "prune",
    "prune_channels",
    "recommend",
    "save",
    "write_predictions",
]
