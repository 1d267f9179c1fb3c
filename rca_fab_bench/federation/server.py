"""What server code sees: the public facts about the roster, and the ways to ask it for a release."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.messages import Layout, flatten
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.views import Party
from rca_fab_bench.privacy.accounting import Gaussian, NoiseSite, Unit
from rca_fab_bench.privacy.mechanism import AdaptiveClip, noise_std, unit_weights

Kind = Literal["mean", "gather", "pooled", "local"]
ClientFunction = Callable[..., Any]

_SETTING = (int, float, str, type(None))


@dataclass(slots=True)
class Call:
    """One request from the server: the function that clients run, what they are sent, and what is released.

    `layout` and `tensors` hold the broadcast as (args, kwargs), less `settings`: the keyword arguments
    that are plain numbers or strings, which belong to the protocol and cost no bytes.
    """

    kind: Kind
    function: ClientFunction
    layout: Layout
    tensors: list[Tensor]
    settings: tuple[tuple[str, type, Any], ...]
    client_weights: tuple[float, ...] | None = None
    mechanism: Gaussian | None = None
    clip: float = math.inf
    quantile_share: float = 0.0

    @property
    def batched(self) -> bool:
        return getattr(self.function, "batched", False)


class LocalModels:
    """One model at each client. The server cannot look inside; it can return them to be scored."""

    def __init__(self, models: list[Any]) -> None:
        self._models = models


class Federation(Party):
    """The server's handle on the clients. Every call runs `function(client, *broadcast, **settings)`."""

    def __init__(self, roster: Roster, seed: int, ask: Callable[[Call], Any]) -> None:
        keys = np.array([randomness.key(seed, "server")], np.uint64)
        super().__init__(roster.label_names, roster.x.shape[1], roster.x.device, keys)
        self.sizes = roster.sizes
        self.n_clients = len(roster.sizes)
        self._featurizer = roster.featurizer
        self._ask = ask

    def featurize(self, texts: Sequence[str]) -> Tensor:
        """The run's features [texts, features] of public texts, such as class descriptions."""
        return torch.from_numpy(self._featurizer(list(texts))).to(self.device)

    def mean(
        self,
        function: ClientFunction,
        /,
        *broadcast: Any,
        client_weights: Sequence[float] | None = None,
        **settings: Any,
    ) -> Any:
        """The mean of the clients' messages, weighted by their sizes unless `client_weights` is given."""
        return self._ask(self._call("mean", function, broadcast, settings, client_weights))

    def private_mean(
        self,
        function: ClientFunction,
        /,
        *broadcast: Any,
        clip: float | AdaptiveClip,
        noise_multiplier: float,
        unit: Unit = "client",
        sample_rate: float = 1.0,
        nonnegative: bool = False,
        noise_at: NoiseSite = "server",
        client_weights: Sequence[float] | None = None,
        **settings: Any,
    ) -> Any:
        """The mean of messages clipped to norm `clip`, plus noise of `noise_multiplier` × its sensitivity.

        With `unit="record"`, `function` is given one `Record` at a time. `sample_rate` takes a secret Poisson
        sample of the units. `nonnegative` sets negative entries to 0, for √2 times less noise. With
        `noise_at="client"` each fab adds the noise for its own units, so that the server need not be trusted.
        """
        call = self._call("mean", function, broadcast, settings, client_weights)
        call.mechanism = Gaussian(
            float(noise_multiplier), unit, float(sample_rate), bool(nonnegative), noise_at
        )
        call.clip = float(clip.value if isinstance(clip, AdaptiveClip) else clip)
        if not 1e-12 <= call.clip <= 1e12:
            raise MethodError(f"clip must be between 1e-12 and 1e12, not {call.clip}")
        if not isinstance(clip, AdaptiveClip):
            return self._ask(call)
        call.quantile_share = clip.share
        mean, unclipped_fraction = self._ask(call)
        clip.update(unclipped_fraction)
        return mean

    def gather(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> list[Any]:
        """Each client's own message, in roster order."""
        return self._ask(self._call("gather", function, broadcast, settings))

    def pooled(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> Any:
        """What `function` returns for one client that holds every record. The run is then centralized."""
        return self._ask(self._call("pooled", function, broadcast, settings))[0]

    def local(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> LocalModels:
        """The model that `function` returns at each client. Nothing is sent back."""
        return LocalModels(self._ask(self._call("local", function, broadcast, settings)))

    def noise_std(
        self,
        noise_multiplier: float,
        clip: float | AdaptiveClip,
        *,
        client_weights: Sequence[float] | None = None,
        **mechanism: Any,
    ) -> float:
        """The noise per coordinate of the next `private_mean` with these arguments."""
        gaussian = Gaussian(noise_multiplier, **mechanism)
        weights = unit_weights(self.sizes, client_weights, gaussian.unit, gaussian.sample_rate)
        value, count_share = (clip.value, clip.share) if isinstance(clip, AdaptiveClip) else (clip, 0)
        return noise_std(gaussian, float(value), weights) / math.sqrt(1 - count_share)

    def _call(
        self,
        kind: Kind,
        function: ClientFunction,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        client_weights: Sequence[float] | None = None,
    ) -> Call:
        if not callable(function):
            raise MethodError(
                f"the first argument is the function that clients run, not {type(function).__name__}"
            )
        settings = tuple([(k, type(v), v) for k, v in kwargs.items() if isinstance(v, _SETTING)])
        tensors: list[Tensor] = []
        layout = flatten((args, {k: v for k, v in kwargs.items() if not isinstance(v, _SETTING)}), tensors)
        call = Call(kind, function, layout, tensors, settings)
        if client_weights is not None:
            weights = call.client_weights = tuple(map(float, client_weights))
            if len(weights) != self.n_clients or min(weights) < 0 or not 0 < sum(weights) < math.inf:
                raise MethodError(
                    f"client_weights needs {self.n_clients} finite weights, none negative, not all 0"
                )
        return call
