"""What the validation rows have shown about a fitted model's errors."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Odds:
    """For a yes or no answer, whose probability is sigmoid(slope * logit + shift)."""

    output: int
    """The column of the predictions that says yes. Of two classes, it is the rarer."""
    slope: float
    shift: float
    threshold: float
    """From this probability on, the answer is yes."""


@dataclass(frozen=True, repr=False)
class Errors:
    """For a measurement, whose error is typically exp(weights . signs of difficulty)."""

    output: int
    weights: list[float]
    ratios: list[float]
    """Of each validation row's error to its typical one, in rising order."""


@dataclass(frozen=True, repr=False)
class Calibration:
    odds: list[Odds]
    errors: list[Errors]
    whitening: list[list[float]]
    """It makes the training rows' embeddings uncorrelated. It is a lower triangle."""

    @staticmethod
    def of(stored: dict[str, Any]) -> "Calibration":
        """The inverse of `dataclasses.asdict`."""
        odds = [Odds(**each) for each in stored["odds"]]
        return Calibration(odds, [Errors(**each) for each in stored["errors"]], stored["whitening"])
