"""Config names, and the draws they stand for: `alpha1`, or `alpha0.5-clients60-seed7` for a fresh one."""

import math
import numbers
import re
from typing import NamedTuple

from rca_fab_bench.errors import BenchError, whole_number

VERSION = "1.0.0"  # of the records: it changes when any of them does, and not with the package
FABS = 6
MAX_CLIENTS = 10_000
MAX_SEED = 2**64 - 1


class Draw(NamedTuple):
    """A partition: the Dirichlet concentration, the size of the roster and the data seed."""

    alpha: float
    clients: int
    seed: int


PUBLISHED = {
    "alpha100": Draw(100.0, FABS, 42100),
    "alpha1": Draw(1.0, FABS, 42001),
    "alpha0.1": Draw(0.1, FABS, 42010),
}
CONFIGS = tuple(PUBLISHED)
DEFAULT_CONFIG = "alpha1"


def config_name(
    config: str | None = None,
    *,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> str:
    """The one name of the records that a config, or a choice of `alpha`, `clients` and `seed`, stands for.

    What is left out is as in the paper: α = 1, six clients, and the seed of that α (or else of α = 1).
    """
    if config is None:
        draw = _checked_draw(alpha, clients, seed)
    elif alpha is None and clients is None and seed is None:
        draw = draw_parameters(config)
    else:
        raise BenchError(f"Give either a config ({config!r}) or alpha, clients and a data seed, not both.")
    for name, published in PUBLISHED.items():
        if draw == published:
            return name
    alpha_text = repr(draw.alpha).removesuffix(".0").replace("+", "")
    return f"alpha{alpha_text}-clients{draw.clients}-seed{draw.seed}"


def draw_parameters(config: str) -> Draw:
    """The `(alpha, clients, seed)` of a published config or of a fresh draw's name."""
    if config in CONFIGS:
        return PUBLISHED[config]
    match = re.fullmatch(r"alpha(\d+(?:\.\d+)?(?:e-?\d+)?)-clients(\d+)-seed(\d+)", str(config))
    if not match:
        raise BenchError(
            f"Unknown config {config!r}. Choose {', '.join(CONFIGS)}, "
            "or name a fresh draw like alpha0.5-clients60-seed7."
        )
    return _checked_draw(float(match[1]), int(match[2]), int(match[3]))


def _checked_draw(alpha: object, clients: object, seed: object) -> Draw:
    default = PUBLISHED[DEFAULT_CONFIG]
    alpha = default.alpha if alpha is None else alpha
    if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < math.inf:
        raise BenchError(f"alpha must be a finite number above 0, not {alpha!r}.")
    default = next((draw for draw in PUBLISHED.values() if draw.alpha == alpha), default)
    return Draw(
        float(alpha),
        default.clients if clients is None else whole_number("clients", clients, 1, MAX_CLIENTS),
        default.seed if seed is None else whole_number("The data seed", seed, 0, MAX_SEED),
    )
