"""What a method may return, and how each kind predicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.arrays import as_scipy, as_tensor, is_sparse
from rca_fab_bench.federation.hardware import at_full_speed
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.roster import Facts
from rca_fab_bench.models.linear import Linear, Offset
from rca_fab_bench.records.labelled import label_indices

MODULE_ROWS = 256
# Some texts are predicted again in small groups, which shows a model that reads the other test records.
CHECKED_TEXTS = 96
GROUP = 8


@dataclass(frozen=True)
class OnFeatures:
    """Marks a function, or an object with `predict`, as taking features [records, features] and not texts."""

    model: Any


def reads_text(model: Any) -> bool:
    return not isinstance(model, Tensor | np.ndarray | nn.Module | OnFeatures | Linear)


def with_offset(shared: Sequence[Any], own: Any) -> Any:
    """A site's model, where `shared` holds the shared one if there is any."""
    if not isinstance(own, Offset):
        return own
    if not shared or not isinstance(shared[0], Linear):
        raise MethodError(
            "an Offset adds to a shared model from fed.linear: return Personalised(shared, local)"
        )
    weights = own.weights
    if isinstance(weights, Tensor):
        weights = as_scipy(as_tensor(weights)) if is_sparse(weights) else _values(weights)
    return shared[0].plus(Offset(weights))


def logits(module: nn.Module, x: Any, device: torch.device) -> Tensor:
    """A module's output for a tensor, or a tuple or dict of them, with floats cast to its own precision."""
    dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), None)

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(device, dtype if tensor.is_floating_point() else None)

    if isinstance(x, Mapping):
        output = module(**{name: cast(tensor) for name, tensor in x.items()})
    else:
        output = module(*map(cast, x if isinstance(x, tuple) else [x]))
    return getattr(output, "logits", output)


def predict(model: Any, texts: list[str], x: Any, facts: Facts) -> NDArray[np.int64]:
    """The class of each text, whose features are `x`."""
    if isinstance(model, Linear):
        return _classes(model.scores(x), len(texts), facts.label_names)
    if isinstance(model, Tensor | np.ndarray):
        expected = [len(facts.label_names), facts.n_features]
        if list(model.shape) != expected:
            raise MethodError(f"weights must be [classes, features] = {expected}, not {list(model.shape)}")
        weights = torch.as_tensor(model).to(facts.device, torch.float32).to_dense()
        return _classes(_values(facts.tensor(x) @ weights.T), len(texts), facts.label_names)
    for network in pack(None, [model], lenient=True).networks:
        network.eval()
    inner = model.model if isinstance(model, OnFeatures) else model

    def output(start: int, count: int) -> NDArray[Any]:
        rows = slice(start, start + count)
        if reads_text(model):
            return _values(_predictor(model)(texts[rows]))
        if inner is model or (isinstance(inner, nn.Module) and not hasattr(inner, "predict")):
            return _module_output(inner, x[rows], facts)
        return _values(_predictor(inner)(facts.tensor(x[rows].copy())))

    # The groups go first, so that a model cannot remember the whole set.
    starts = range(0, min(CHECKED_TEXTS, len(texts) - GROUP), GROUP)
    groups = [_classes(output(start, GROUP), GROUP, facts.label_names) for start in starts]
    whole = output(0, len(texts))
    classes = _classes(whole, len(texts), facts.label_names)
    if groups and _changes(np.concatenate(groups), classes, whole) > 1:
        raise MethodError(
            "a prediction must depend on its own text alone, but the model's changed with the other texts that it "
            "was given, or by chance. Take no statistics or neighbours from the test records, and draw nothing"
        )
    return classes


def _module_output(module: Any, x: Any, facts: Facts) -> NDArray[Any]:
    with at_full_speed(module, facts.device) as device:
        chunks = (x[start : start + MODULE_ROWS].copy() for start in range(0, x.shape[0], MODULE_ROWS))
        return np.concatenate([_values(logits(module, facts.tensor(chunk), device)) for chunk in chunks])


def _changes(in_groups: NDArray[np.int64], classes: NDArray[np.int64], output: NDArray[Any]) -> int:
    """How many predictions differ by more than rounding can explain, even at half precision."""
    rows = np.flatnonzero(in_groups != classes[: len(in_groups)])
    if output.ndim == 1:
        return len(rows)
    scores = output[rows].astype(np.float64)
    gaps = scores.max(1) - scores[np.arange(len(rows)), in_groups[rows]]
    scores = np.where(scores > -np.inf, scores, scores.max(1, keepdims=True))
    # An offset that all classes share, as in log-likelihoods, excuses little unless the scores are that coarse.
    coarse = (scores.clip(-6e4, 6e4).astype(np.float16) == scores).all()
    rounding = 0.02 * np.ptp(scores, 1) + (0.02 if coarse else 1e-5) * np.abs(scores).max(1)
    return int((gaps > rounding).sum())


def _predictor(model: Any) -> Callable[[Any], Any]:
    predictor = getattr(model, "predict", model)
    if not callable(predictor):
        raise MethodError(
            f"the model is {type(model).__name__}: return weights [classes, features], an nn.Module, "
            "or a function (or an object with .predict) from texts to labels"
        )
    return predictor


def _values(output: Any) -> NDArray[Any]:
    if isinstance(output, Tensor):
        output = (output.float() if output.dtype == torch.bfloat16 else output).detach().cpu()
    return np.asarray(output)


def _classes(values: NDArray[Any], count: int, label_names: Sequence[str]) -> NDArray[np.int64]:
    if values.dtype.kind == "f" and not (values < np.inf).all():
        raise MethodError("the model's output holds NaN or infinity")
    if values.shape == (count, len(label_names)) and values.dtype.kind in "biuf":
        return values.argmax(1)
    if values.shape != (count,):
        raise MethodError(
            f"given {count} records, the model must give {count} labels or scores [{count}, {len(label_names)}], "
            f"not {list(values.shape)}"
        )
    # Integers are always indices, even where the labels' names are numbers.
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < len(label_names):
        return values.astype(np.int64)
    return label_indices(values.tolist(), label_names, "the model's output")
