"""An `nn.Module` taken apart into its architecture and its tensors, so that it can be sent and batched."""

import copy
from collections.abc import Sequence

from torch import Tensor, nn


class Architecture:
    """A module without its tensors. Two are equal when one can be rebuilt from the other's tensors."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        named: dict[str, Tensor] = dict(module.named_parameters())
        # None marks a buffer. Under vmap a tensor cannot say whether it trains, so `build` leaves a note on it.
        self.trainable: list[bool | None] = [getattr(p, "trainable", p.requires_grad) for p in named.values()]
        named.update(module.named_buffers())
        layers = []
        for prefix, layer in module.named_modules():
            attributes = []
            for name, value in vars(layer).items():
                if isinstance(value, Tensor):
                    named[f"{prefix}.{name}".lstrip(".")] = value
                elif name[0] != "_" and name != "training":
                    attributes.append((name, repr(value)))
            layers.append((type(layer), *attributes))
        self.names = list(named)
        self.tensors: list[Tensor] = list(named.values())
        self.trainable += [None] * (len(named) - len(self.trainable))
        self._signature = (*layers, *self.names, *self.trainable)

    def build(self, tensors: Sequence[Tensor], under_vmap: bool) -> nn.Module:
        """A copy of the module that holds `tensors` in place of its own."""
        replacements = {}
        for old, new, trainable in zip(self.tensors, tensors, self.trainable, strict=True):
            if trainable is None:
                # A mean turns integer buffers, such as a count of batches, into floats.
                new = new.to(old.dtype)
            elif under_vmap:
                new.trainable = trainable  # type: ignore[attr-defined]
            else:
                new = nn.Parameter(new, trainable)
            replacements[id(old)] = new
        return copy.deepcopy(self.module, replacements)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Architecture) and self._signature == other._signature

    def __hash__(self) -> int:
        return hash(self._signature)
