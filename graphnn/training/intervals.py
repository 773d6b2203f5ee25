"""Split conformal intervals (Lei et al., 2018), which are wider where a row looks difficult."""

import math

import numpy
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Module

from graphnn.data.calibration import Errors
from graphnn.data.graph_data import GraphData
from graphnn.data.task import Data, Task
from graphnn.models.node_network import IdNetwork
from graphnn.training.calling import Caller
from graphnn.training.heads import embeddings
from graphnn.training.objective import Objective
from graphnn.training.outputs import Outputs, in_use, leading
from graphnn.training.planning import is_too_large

_COMPARED_ROWS, _WIDEST = 4_096, 256  # of the embeddings that a row is compared with
_RIDGE = 1e-2  # times the mean variance of an embedding's numbers
_MOST_RATIOS = 2_000
_USUAL_WEIGHTS, _WEIGHT_SPREAD = (0.4, 0.3, 0.1), 0.2  # their prior
_LEAST_DISAGREEMENT = 0.1  # in standard deviations of the labels


def fitted_errors(
    model: Module, objective: Objective, train: Tensor, on_val: Outputs
) -> tuple[list[Errors], list[list[float]]]:
    """For each measurement, from the outputs for the validation rows; and the whitening."""
    task, data, val = objective.task, on_val.data, on_val.rows
    measured = [at for at, is_flag in enumerate(task.is_binary) if not is_flag]
    if not measured:
        return [], []
    whitening = _whitening(_embedded(model, task, data, train[:: len(train) // _COMPARED_ROWS + 1]))
    signs = _signs(model, on_val, whitening).numpy()
    errors = (on_val.mean(model).double() - objective.y[val]).abs()
    if objective.sides is not None:
        errors[objective.sides[val] != 0] = torch.nan
    found = []
    for at in measured:
        is_known = ~errors[:, at].isnan().numpy()
        own_errors, own_signs = errors[:, at].numpy()[is_known], signs[is_known, at]
        weights = _weights(own_errors, own_signs)
        ratios = numpy.sort(own_errors / numpy.exp(own_signs @ weights))
        spaced = ratios[:: -(len(ratios) // _MOST_RATIOS + 1)][::-1]
        found.append(Errors(at, weights.tolist(), spaced.tolist()))
    return found, whitening


def check_interval(task: Task, level: float) -> None:
    if not (isinstance(level, float) and 0 < level < 1):
        raise ValueError(f"interval is a share between 0 and 1, such as 0.9, not {level!r}")
    if all(task.is_binary):
        raise ValueError("intervals are for measurements, and this model gives probabilities")
    if task.calibration is None:
        raise ValueError("intervals need fit, on validation rows that this model has not learned")
    for errors in task.calibration.errors:
        if _rank(errors, level) > len(errors.ratios):
            raise ValueError(
                f"interval={level} needs {math.ceil(level / (1 - level) - 1e-3)} validation labels "
                f"of {task.target_names[errors.output]!r}, and there were {len(errors.ratios)}"
            )


def half_widths(model: Module, outputs: Outputs, level: float) -> Tensor:
    """[rows, outputs], with NaN for a probability."""
    calibration = outputs.task.calibration
    assert calibration is not None
    signs = _signs(model, outputs, calibration.whitening)
    widths = torch.full_like(outputs.mean(model), torch.nan)
    for errors in calibration.errors:
        typical = (signs[:, errors.output] @ signs.new_tensor(errors.weights)).exp()
        widths[:, errors.output] = errors.ratios[_rank(errors, level) - 1] * typical
    return widths


def _rank(errors: Errors, level: float) -> int:
    return math.ceil(level * (len(errors.ratios) + 1) - 1e-9)


def _signs(model: Module, outputs: Outputs, whitening: list[list[float]]) -> Tensor:
    """[rows, outputs, 3]: how unusual a row is, how far the members differ, and its prediction."""
    task = outputs.task
    scaled = task.scaled(outputs.mean(model).double())
    novelty = disagreement = torch.zeros_like(scaled)
    if whitening:
        matrix = scaled.new_tensor([row + [0] * (len(whitening) - len(row)) for row in whitening])
        found = _embedded(model, task, outputs.data, outputs.rows, is_needed=True)
        assert found is not None
        novelty = (found @ matrix.T).norm(dim=1, keepdim=True).log().expand_as(scaled)
    if len(voters := in_use(model)) > 1:
        votes = torch.stack([*map(outputs.raw, voters)])
        disagreement = (votes.double().std(0) + _LEAST_DISAGREEMENT).log()
    return torch.stack([novelty, disagreement, scaled.abs().log1p()], dim=2)


def _embedded(
    model: Module, task: Task, data: Data, rows: Tensor, is_needed: bool = False
) -> Tensor | None:
    """With a last column of ones. None if there is no embedding, or it would cost too much."""
    network = leading(model)[0]
    is_large = isinstance(data, GraphData) and is_too_large(Caller(network, task), data)
    if isinstance(network, IdNetwork) or (is_large and not is_needed):
        return None
    found = embeddings(network, task, data, rows)
    if found is None or found.shape[1] > _WIDEST:
        return None
    return torch.nn.functional.pad(found.double(), (0, 1), value=1)


def _whitening(rows: Tensor | None) -> list[list[float]]:
    """The length of a whitened embedding is the root of its leverage in a ridge regression."""
    if rows is None or not rows.isfinite().all():
        return []
    moments = rows.T @ rows / len(rows)
    moments.diagonal().add_(_RIDGE * rows.var(0, correction=0).mean() + 1e-9)
    matrix = torch.linalg.cholesky(moments).inverse()
    return [[float(f"{x:.5g}") for x in row[: at + 1]] for at, row in enumerate(matrix.tolist())]


def _weights(errors: ndarray, signs: ndarray) -> ndarray:
    """The likeliest, for errors that follow a Laplace distribution."""
    from scipy.optimize import minimize

    usual = numpy.array(_USUAL_WEIGHTS)
    if not errors.any():
        return usual
    centred = signs - signs.mean(0)

    def loss(weights: ndarray) -> float:
        size = (errors * numpy.exp(-centred @ weights)).mean()
        return len(errors) * math.log(size) + (((weights - usual) / _WEIGHT_SPREAD) ** 2).sum() / 2

    return minimize(loss, usual, bounds=[(0, 2)] * len(usual)).x
