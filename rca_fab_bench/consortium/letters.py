"""All that the coordinator and a site can say to each other. Each docstring names the value that goes along."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rca_fab_bench.consortium.papers import SiteName, Token
from rca_fab_bench.federation.server import Kind
from rca_fab_bench.models.manifest import About, Confidence
from rca_fab_bench.privacy.accounting import Gaussian

Count = Annotated[int, Meta(ge=0, le=2**40)]
Name = Annotated[str, Meta(max_length=400)]


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    """What a site's policy judges of a request. A plain one has no `gaussian`."""

    kind: Kind | Literal["tally"]
    function: Name = ""
    gaussian: Gaussian | None = None


class _Letter(Struct, tag=True, forbid_unknown_fields=True):
    pass


class Start(_Letter):
    """`plan` lets a site refuse before anything is spent. It judges each request again when that comes."""

    run: Token
    method: Name
    features: Name
    labels: tuple[str, ...]
    names: tuple[SiteName, ...]
    plan: list[Step]


class Ask(_Letter):
    """One call: its arguments, its keyword arguments, and the reweighting if the site does not have it yet."""

    run: Token
    number: Count
    step: Step
    reweighted: bool
    clip: Annotated[float, Meta(ge=1e-12, le=1e12)] = 1.0
    count_share: Annotated[float, Meta(ge=0, lt=1)] = 0.0


class Tally(_Letter):
    """The shared model's arrays, for calibration: how often is it right on held-out records, by how sure it is?"""

    run: Token
    gaussian: Gaussian | None


class Finish(_Letter):
    """The shared model's arrays. `personal` is the number of the call that made the site's own part."""

    run: Token
    confidence: Confidence
    about: About
    personal: Count | None


class Ready(_Letter):
    records: Annotated[int, Meta(ge=1, le=10**8)]


class Answer(_Letter):
    """The site's mean or tally, if one was asked for, and what the ledger notes about it."""

    bytes_up: Count = 0
    shuffles: Count = 0
    read_text: bool = False


class Refused(_Letter):
    reason: str


Request = Start | Ask | Tally | Finish
