"""Data whose rows are questions about one graph: its links, or its nodes at points in time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from numpy import ndarray
from torch import Tensor

from graphnn.data.schema.description import Schema
from graphnn.data.schema.source import Source
from graphnn.data.splits import Fractions, Split, random_split, time_split

if TYPE_CHECKING:
    import pandas

Layout = dict[str, Any]
"""What a model keeps of how its data was read, as JSON."""


@dataclass(eq=False, repr=False, kw_only=True)
class Questions(ABC):
    """Each row may have a label, a time, and a part of the split."""

    level: ClassVar[str]
    y: Tensor | None = None
    class_names: Sequence[str] | None = None
    target_names: Sequence[str] | None = None
    train_mask: Tensor | None = None
    val_mask: Tensor | None = None
    test_mask: Tensor | None = None
    times: ndarray | None = None
    source: Source = field(default_factory=Source)

    @property
    def schema(self) -> Schema:
        return self.source.schema.fitted_to_labels(self.y, self.target_names, self.class_names)

    @property
    def num_features(self) -> int:
        return 0

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def keys(self) -> ndarray:
        """uint64 [rows], which no order changes. Rows that ask the same have the same."""

    @abstractmethod
    def identities(self) -> "pandas.DataFrame":
        """What each row asks, in the user's own ids."""

    def measurements(self) -> dict[str, Tensor]:
        """The features that were given as tensors, by name."""
        return {}

    @abstractmethod
    def contents(self) -> dict[str, Tensor]:
        """All else that a model may see."""

    @abstractmethod
    def layout(self, train: Tensor) -> Layout:
        """Decided from the training rows, and from nothing later."""

    @abstractmethod
    def read_as(self, layout: Layout) -> Self:
        """Ready for a model that has this layout."""

    def read_by(self, task: Any) -> Self:
        """Ready for a model that has been fitted."""
        return self.read_as(task.layout)

    def split_into(self, parts: Split) -> Self:
        """With whatever would give the held-out rows away hidden."""
        return self

    def drawn(
        self, rows: Tensor, fractions: Fractions, seed: int, classes: Tensor | None, by_time: bool
    ) -> Split:
        """A split of these `rows`, as positions among them."""
        if by_time and self.times is not None:
            return time_split(self.times[rows.numpy()], fractions)
        return random_split(len(rows), fractions, seed, classes)
