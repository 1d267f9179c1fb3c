"""What server code sees: the public facts about the roster, and the ways to ask it for a release."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError, real_number, whole_number
from rca_fab_bench.features.reweighting import Reweighting
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import Parcel, pack
from rca_fab_bench.federation.roster import Facts
from rca_fab_bench.federation.views import Party
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.privacy.accounting import Gaussian, NoiseSite, Unit
from rca_fab_bench.privacy.clipping import AdaptiveClip
from rca_fab_bench.privacy.release import Release

Kind = Literal["mean", "gather", "pooled", "local"]
Sites = range | tuple[int, ...]
ClientFunction = Callable[..., Any]

_SETTING = (int, float, str, type(None))


@dataclass(slots=True)
class Call:
    """One request from the server, as data: who runs which function on what, and what is released.

    `parcel` holds the broadcast as (args, kwargs), then the function with all that it reaches, then the values of
    `settings`: the keyword arguments that are plain numbers or strings. A mean weights its `sites` by `shares`.
    """

    kind: Kind
    function: ClientFunction
    parcel: Parcel
    settings: tuple[str, ...]
    sites: Sites
    shares: tuple[float, ...] = ()
    release: Release | None = None
    muted: bool = False  # A client's error is passed over.
    reweighting: Reweighting | None = None
    features_sent: Sequence[tuple[Hashable, int]] = ()  # the reweighting, as in `Parcel.lasting`

    @property
    def per_record(self) -> bool:
        return self.release is not None and self.release.gaussian.unit == "record"

    @property
    def sampled(self) -> bool:
        return self.release is not None and self.release.gaussian.sampled

    @property
    def noised(self) -> bool:
        return self.release is not None and self.release.gaussian.noise_multiplier > 0


@dataclass(frozen=True)
class LocalModels:
    """Stands for the model that each client keeps from one call. Return it to have those scored."""

    call: int


@dataclass(frozen=True)
class Personalised:
    """A `shared` model, and what `Federation.local` returned. Sites without a model of their own get the shared one.

    Among a result's kept `models`, `local` has each site's model by the site's name.
    """

    shared: Any
    local: Any

    def __post_init__(self) -> None:
        if not isinstance(self.local, LocalModels | dict) or isinstance(
            self.shared, LocalModels | Personalised
        ):
            raise MethodError("Personalised takes the shared model, and then what fed.local returned")


@dataclass(frozen=True)
class Checkpoint:
    """A model on its way to be scored."""

    model: Any


@dataclass(frozen=True)
class Link:
    """The server's way out: `ask` takes a call or a checkpoint. `public` has the digests of what every site has."""

    ask: Callable[[Call | Checkpoint], Any]
    code: OwnCode
    public: set[Hashable]
    secret: bool = False


class Federation(Party):
    """The server's handle on the clients. Every call runs `function(client, *broadcast, **settings)`."""

    def __init__(self, facts: Facts, seed: int, link: Link) -> None:
        super().__init__(facts, [randomness.key(seed, "server")])
        self.clients: Sites = range(len(facts.sizes))
        self._link, self._secret = link, link.secret
        self._features_sent: Sequence[tuple[Hashable, int]] = ()

    def __getstate__(self) -> dict[str, Any]:
        """A client function that mentions `fed` gets the public facts, and no way to the other clients."""
        return {name: value for name, value in vars(self).items() if name != "_link"}

    @property
    def n_clients(self) -> int:
        return len(self.clients)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._of_clients(self._facts.sizes)

    @property
    def client_names(self) -> tuple[str, ...]:
        return self._of_clients(self._facts.names)

    def select(self, clients: Iterable[int | str]) -> Self:
        """The federation of these clients alone, by name or by place in the whole roster. Only they take part."""
        names = self._facts.names
        places = tuple(
            names.index(each)
            if each in names
            else whole_number("A client that is not named", each, 0, len(names) - 1)
            for each in clients
        )
        if not places or len(set(places)) < len(places):
            raise MethodError(f"select needs one or more different clients, not {list(places)}")
        return self._but(clients=places)

    def sample(self, count: int) -> Self:
        """`select` for `count` clients drawn at random. The server knows which, so privacy gains nothing from that."""
        order = self._draw(randomness.permutation, 1, self.n_clients)[0].tolist()
        chosen = order[: whole_number("The number of clients to sample", count, 1, self.n_clients)]
        return self.select(sorted(self.clients[place] for place in chosen))

    def reweighted(
        self,
        columns: ArrayLike | None = None,
        scale: ArrayLike = 1.0,
        *,
        power: float = 1.0,
        embedding: float = 1.0,
        intercept: float = 1.0,
    ) -> Self:
        """This federation with other features: the terms in `columns`, to `power`, times `scale`, at unit length.

        An embedding and the intercept follow them, each times its own factor. The features are sparse.
        """
        facts = self._facts
        if facts.reweighting or facts.featurizer.kind == "text":
            raise MethodError("only the run's own features can be reweighted, and tokens cannot")
        kept = np.arange(facts.n_terms) if columns is None else _numpy(columns)
        if kept.ndim != 1 or (kept % 1).any() or (np.diff(np.r_[-1, kept, facts.n_terms]) <= 0).any():
            raise MethodError(f"columns must be integers that ascend, from 0 to below {facts.n_terms}")
        scales = np.broadcast_to(_numpy(scale), kept.shape).astype(np.float32)
        rest = np.array([embedding] * (facts.n_features - facts.n_terms - 1) + [intercept], np.float32)
        if not (0 <= power <= 4 and (abs(np.r_[scales, rest]) < 1e12).all()):
            raise MethodError("power must be from 0 to 4, and every factor finite")
        reweighting = Reweighting(facts.n_terms, kept.astype(np.int32), scales, float(power), rest)
        sent = [None if columns is None else reweighting.columns, scales if np.ndim(scale) else None]
        return self._but(_facts=facts.reweighted(reweighting), _features_sent=pack(None, sent).lasting)

    def linear(self, weights: Tensor) -> Linear:
        """The softmax model with these `weights` [classes, features] for this federation's features."""
        if tuple(weights.shape) != (self.n_classes, self.n_features):
            raise MethodError(
                f"weights must be {[self.n_classes, self.n_features]}, not {list(weights.shape)}"
            )
        return Linear(_numpy(weights).astype(np.float32, order="F"), self._facts.reweighting)

    def featurize(self, texts: Sequence[str]) -> Tensor:
        """The run's features [texts, features] of public texts, such as class descriptions."""
        facts = self._facts
        x = facts.featurizer(list(texts))
        return facts.tensor(facts.reweighting(x) if facts.reweighting else x)

    def pretrained(self) -> nn.Module:
        """The frozen `transformers` model of the run's features. Sites can download a pinned one, so it is free."""
        network = self._facts.featurizer.network().to(self.device)
        if self._facts.featurizer.pinned:
            self._link.public.update(digest for digest, _ in pack(network).lasting)
        return network

    def checkpoint(self, model: Any) -> None:
        """Have a copy of `model` scored, as a point of the result's learning curve. Nothing comes back."""
        self._link.ask(Checkpoint(pack(None, [model], self._link.code, lenient=True).unpack()[1]))

    def mean(
        self,
        function: ClientFunction,
        /,
        *broadcast: Any,
        client_weights: Sequence[float] | None = None,
        **settings: Any,
    ) -> Any:
        """The mean of the clients' messages, weighted by their sizes unless `client_weights` is given."""
        return self._ask("mean", function, broadcast, settings, *self._weighted(client_weights))

    def record_mean(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> Any:
        """The mean of `function(record, ...)` over all records. Each client sends one sum, without noise."""
        return self.private_mean(
            function, *broadcast, clip=1e12, noise_multiplier=0, unit="record", **settings
        )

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
        gaussian = Gaussian(noise_multiplier, unit, sample_rate, bool(nonnegative), noise_at)
        sites, shares = self._weighted(client_weights)
        reply = self._ask(
            "mean", function, broadcast, settings, sites, shares, self._release(gaussian, clip, sites, shares)
        )
        if not isinstance(clip, AdaptiveClip):
            return reply
        mean, unclipped_fraction = reply
        clip.update(unclipped_fraction)
        return mean

    def gather(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> list[Any]:
        """Each client's own message, in the order of `clients`."""
        return self._ask("gather", function, broadcast, settings, self.clients)

    def pooled(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> Any:
        """What `function` returns for one client that holds every record. The run is then centralized."""
        return self._ask("pooled", function, broadcast, settings, self.clients)

    def local(self, function: ClientFunction, /, *broadcast: Any, **settings: Any) -> LocalModels:
        """The model that `function` returns at each client. Nothing is sent back."""
        return self._ask("local", function, broadcast, settings, self.clients)

    def noise_std(
        self,
        noise_multiplier: float,
        clip: float | AdaptiveClip,
        *,
        client_weights: Sequence[float] | None = None,
        **mechanism: Any,
    ) -> float:
        """The noise per coordinate of the next `private_mean` with these arguments."""
        return self._release(
            Gaussian(noise_multiplier, **mechanism), clip, *self._weighted(client_weights)
        ).noise_std

    def _but(self, **changes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def _of_clients(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return values if isinstance(self.clients, range) else tuple(values[site] for site in self.clients)

    def _weighted(self, client_weights: Sequence[float] | None) -> tuple[Sites, tuple[float, ...]]:
        """The clients that take part in a mean, which those of weight 0 do not, and their shares in it."""
        sites = self.clients
        weights: Sequence[float] = self.sizes
        if client_weights is not None:
            weights = list(map(float, client_weights))
            if len(weights) != len(sites) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
                raise MethodError(
                    f"client_weights needs {len(sites)} finite weights, none negative, not all 0"
                )
            if 0 in weights:
                sites = tuple(site for site, weight in zip(sites, weights, strict=True) if weight)
        total = sum(weights)
        return sites, tuple([weight / total for weight in weights if weight])

    def _release(
        self, gaussian: Gaussian, clip: float | AdaptiveClip, sites: Sites, shares: tuple[float, ...]
    ) -> Release:
        adaptive = clip if isinstance(clip, AdaptiveClip) else None
        value = real_number("clip", adaptive.value if adaptive else clip)
        if not 1e-12 <= value <= 1e12:
            raise MethodError(f"clip must be between 1e-12 and 1e12, not {value}")
        sizes = self.sizes if sites is self.clients else tuple(self._facts.sizes[site] for site in sites)
        return Release(gaussian, value, sizes, shares, adaptive.share if adaptive else 0.0, self._secret)

    def _ask(
        self, kind: Kind, function: ClientFunction, args: tuple[Any, ...], kwargs: dict[str, Any], *who: Any
    ) -> Any:
        if not callable(function):
            raise MethodError(
                f"the first argument is the function that clients run, not {type(function).__name__}"
            )
        if "_link" not in vars(self):
            raise MethodError("only the server can make a call, and a client function cannot")
        settings = {name: value for name, value in kwargs.items() if isinstance(value, _SETTING)}
        broadcast = args, {name: value for name, value in kwargs.items() if name not in settings}
        # Pooled records are at the server, which runs its own code on them.
        pooled = kind == "pooled"
        variables = function, *settings.values()
        parcel = pack(broadcast, variables, self._link.code, sending=True, calling=True, lenient=pooled)
        call = Call(kind, function, parcel, tuple(settings), *who)
        call.reweighting, call.features_sent = self._facts.reweighting, self._features_sent
        return self._link.ask(call)


def _numpy(values: Any) -> NDArray[Any]:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
