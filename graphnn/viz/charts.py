"""Pictures with axes. Each function returns its title."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from graphnn.training import Report
from graphnn.viz.graphs import MARKED, MISSING, as_array, shortened

_MAX_LABELS = 40


def curves(ax: Axes, report: Report) -> str:
    """The losses of each model in use."""
    for at, history in enumerate(h for h in report.histories if h.is_used):
        epochs, best = range(1, len(history.val_loss) + 1), history.best_epoch
        ax.plot(epochs, history.train_loss, color="C0", label=None if at else "training")
        ax.plot(epochs, history.val_loss, color="C1", label=None if at else "validation")
        ax.plot(best + 1, history.val_loss[best], "ko", label=None if at else "epoch kept")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.legend(frameon=False)
    return (
        "test: " + ", ".join(f"{k} {v:.3g}" for k, v in report.test.items()) if report.test else ""
    )


def field(ax: Axes, is_reached: Tensor) -> str:
    """A volume is seen along its first axis."""
    if not 1 <= is_reached.dim() <= 3 or not is_reached.numel():
        raise ValueError(f"a receptive field has 1 to 3 axes, not shape {list(is_reached.shape)}")
    shown = (
        is_reached.any(0) if is_reached.dim() == 3 else is_reached.reshape(-1, is_reached.shape[-1])
    )
    ax.imshow(as_array(shown), cmap=ListedColormap([MISSING, MARKED]), vmin=0, vmax=1)
    if max(shown.shape) <= _MAX_LABELS:
        for rule, (count, length) in ((ax.hlines, shown.shape), (ax.vlines, shown.shape[::-1])):
            rule([at + 0.5 for at in range(count - 1)], -0.5, length - 0.5, "white", linewidth=0.7)
    else:
        ax.set_aspect("equal" if len(shown) > 1 else "auto")
    _whole_ticks(ax)
    return f"{int(is_reached.sum()):,} of {is_reached.numel():,} inputs"


def attention(ax: Axes, weights: Tensor, labels: Sequence[Any] | None = None) -> str:
    if weights.dim() != 2 or not weights.numel():
        raise ValueError(f"attention weights are [queries, keys], not {list(weights.shape)}")
    if labels is not None and len(labels) != weights.shape[1]:
        raise ValueError(f"there are {len(labels)} labels for {weights.shape[1]} keys")
    ax.figure.colorbar(ax.imshow(as_array(weights), cmap="YlGnBu"), ax=ax, shrink=0.8)
    ax.set(xlabel="key (source)", ylabel="query (target)")
    _whole_ticks(ax)
    if labels is not None and len(labels) <= _MAX_LABELS:
        texts = [shortened(label, 14) for label in labels]
        ax.set_xticks(
            range(len(texts)), texts, rotation=90 * (max(map(len, texts)) > 2), parse_math=False
        )
        if len(weights) == len(texts):
            ax.set_yticks(range(len(texts)), texts, parse_math=False)
    return "attention weights"


def _whole_ticks(ax: Axes) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
