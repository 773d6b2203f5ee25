"""What all of graphnn's models share."""

from typing import Any, Self

import torch


class Model(torch.nn.Module):
    """A module that remembers its `arguments`, from which `graphnn.load` builds it again."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["arguments"] = args, kwargs
        return model
