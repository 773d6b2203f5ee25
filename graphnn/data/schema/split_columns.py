"""Columns that say which rows are for training, validation and test."""

import warnings

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema.cells import Cells
from graphnn.data.schema.kinds import FEW_VALUES
from graphnn.data.schema.spelling import folded, listed, name_parts, quoted

MASKS = ("train_mask", "val_mask", "test_mask")
_PARTS = {
    **dict.fromkeys(("train", "training", "tr", "trn"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "va"), 1),
    **dict.fromkeys(("test", "testing", "te", "tst"), 2),
}
_EMPTY, _OTHER = -1, -2
_FILLERS = {"is", "in", "for", "mask", "set", "data", "cv", "id"}
_FLAG_CELLS = {"", "0", "1", "true", "false", "yes", "no"}


def find_split(columns: list[Cells]) -> tuple[list[Cells], dict[str, Tensor]]:
    """The columns that share out the rows, and their masks: one of words, or a flag per part."""
    for cells in sorted(filter(_names_parts, columns), key=lambda cells: folded(cells.name)):
        parts, others = _parts_of(cells)
        if (parts == 0).any() and (parts > 0).any():
            if others:
                warnings.warn(
                    f"{cells.origin}: the rows with {listed(others)} in {quoted(cells.name)} are "
                    "in no part of the split",
                    stacklevel=5,
                )
            return [cells], _masks(parts)
    flagged = {part: c for c in columns if (part := _part_of(c.name)) >= 0 and _is_flag(c)}
    if len(flagged) == 1 and not is_split(*flagged.values()):
        flagged = {}
    flags = {part: cells.numbers(allows_truth=True) == 1 for part, cells in flagged.items()}
    if not flags or flags.keys() == {1} or (numpy.sum([*flags.values()], axis=0) > 1).any():
        _warn_of_unread(columns)
        return [], {}
    rest = 0 if 0 not in flags else 2 if 2 not in flags else _EMPTY
    parts = numpy.select([*flags.values()], [*flags], rest)
    return ([*flagged.values()], _masks(parts)) if (parts == 0).any() else ([], {})


def masks_of(cells: Cells) -> dict[str, Tensor]:
    """From a column that says "train", "val" or "test"."""
    parts, others = _parts_of(cells)
    if others:
        raise cells.error((parts == _OTHER).argmax(), "is not train, val or test")
    return _masks(parts)


def is_split(cells: Cells) -> bool:
    """Whether it is some split or fold, also one that cannot be used. A lone `training` is not."""
    words = {word for word in name_parts(cells.name) if not word.isdecimal()}
    core = words - _FILLERS
    if core in ({"split"}, {"fold"}, {"holdout"}):
        different = cells.different()
        are_numbered = all(
            not str(cell).removesuffix(".0").isalpha() and len(str(cell)) < 8 for cell in different
        )
        return len(different) <= FEW_VALUES and (are_numbered or core != {"fold"})
    if len(core) == 1 and core != words and (core <= {"train", "test"} or words & {"mask", "set"}):
        return core <= _PARTS.keys() and _is_flag(cells)
    return _names_parts(cells)


def _part_of(text: str) -> int:
    words = [word for word in name_parts(text) if word not in _FILLERS]
    return _PARTS.get(words[0], _OTHER) if len(words) == 1 else _OTHER if text else _EMPTY


def _parts_of(cells: Cells) -> tuple[ndarray, list[str]]:
    """Each row's part, and the words that name none."""
    codes, words = cells.words()
    others = [word for word in words if _part_of(word) == _OTHER]
    return numpy.array([*map(_part_of, words)])[codes], others


def _masks(parts: ndarray) -> dict[str, Tensor]:
    return {mask: torch.from_numpy(parts == part) for part, mask in enumerate(MASKS)}


def _names_parts(cells: Cells) -> bool:
    """Beside train and test there may be one other word, such as "external"."""
    if cells.values.dtype.kind != "O" or cells.holds_arrays or len(set(cells.sample)) > 12:
        return False
    parts = [_part_of(str(cell)) for cell in cells.different()[:13]]
    return 0 in parts and parts.count(_OTHER) <= (max(parts) > 0)


def _is_flag(cells: Cells) -> bool:
    return all(folded(word) in _FLAG_CELLS for word in cells.words()[1])


def _warn_of_unread(columns: list[Cells]) -> None:
    for cells in columns:
        words = cells.words()[1] if name_parts(cells.name) == ["split"] else []
        if sum(_part_of(word) == _OTHER for word in words) > 1:
            warnings.warn(
                f"{cells.origin}: {quoted(cells.name)} does not say train, val and test, so it is "
                "not the split; give its rows to fit(split=...)",
                stacklevel=6,
            )
