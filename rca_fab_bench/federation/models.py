"""What a method may return, and how each kind predicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError
from rca_fab_bench.records.labelled import label_indices


@dataclass(frozen=True)
class OnFeatures:
    """Marks a function, or an object with `predict`, as taking features [records, features] and not texts."""

    model: Any


def reads_text(model: Any) -> bool:
    return not isinstance(model, Tensor | np.ndarray | nn.Module | OnFeatures)


def predict(model: Any, texts: list[str], x: Tensor, label_names: Sequence[str]) -> NDArray[np.int64]:
    """The class of each text, whose features are `x`."""
    if isinstance(model, Tensor | np.ndarray):
        expected = [len(label_names), x.shape[1]]
        if list(model.shape) != expected:
            raise MethodError(f"weights must be [classes, features] = {expected}, not {list(model.shape)}")
        output = (torch.as_tensor(model).to(x) @ x.T).T
    elif isinstance(model, nn.Module):
        output = model.eval()(x.clone())
    elif isinstance(model, OnFeatures):
        output = _predictor(model.model)(x.clone())
    else:
        output = _predictor(model)(list(texts))
    return _classes(output, len(texts), label_names)


def _predictor(model: Any) -> Callable[[Any], Any]:
    predictor = getattr(model, "predict", model)
    if not callable(predictor):
        raise MethodError(
            f"the model is {type(model).__name__}: return weights [classes, features], an nn.Module, "
            "or a function (or an object with .predict) from texts to labels"
        )
    return predictor


def _classes(output: Any, count: int, label_names: Sequence[str]) -> NDArray[np.int64]:
    values = np.asarray(output.detach().cpu() if isinstance(output, Tensor) else output)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise MethodError("the model's output holds NaN or infinity")
    if values.shape == (count, len(label_names)) and values.dtype.kind in "biuf":
        return values.argmax(1)
    if values.shape != (count,):
        raise MethodError(
            f"the model must give {count} labels, or scores [{count}, {len(label_names)}], not {list(values.shape)}"
        )
    # Integers are always indices, even where the labels' names are numbers.
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < len(label_names):
        return values.astype(np.int64)
    return label_indices(values.tolist(), label_names, "the model's output")
