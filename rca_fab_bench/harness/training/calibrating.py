"""Calibration as calls on a federation. Each is one sum, and broadcasts arrays alone.

Whoever tallies must hold records that the model has not seen: it is surer and righter on the others.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench.federation.arrays import as_scipy
from rca_fab_bench.federation.server import Federation
from rca_fab_bench.federation.views import Holder
from rca_fab_bench.models import arrays, calibration
from rca_fab_bench.models.calibration import Calibration, Floats
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.manifest import Confidence, Protect

# A record's `summary` has one cell of 1, and two pairs of norm at most 1/2. A site's mean is spread over many cells.
CLIPS = {"record": math.sqrt(1.5), "site": 0.5}
CLEAR = 3  # standard deviations of noise
NEUTRAL = int(
    np.abs(calibration.FAMILIARITIES - 0.75).argmin()
)  # where familiarity adds nothing to the curve


def fit_confidence(n_classes: int, members: Any, new_sites: Any = None, personal: Any = None) -> Confidence:
    """From tallies of the shared model on its own sites and on new ones, which count alike, and of personal models."""
    both = np.zeros(calibration.SHAPE) if members is None else members
    if new_sites is not None:
        both = both + new_sites * (both.sum() / new_sites.sum() or 1)
    shared = Calibration.fit(both, n_classes)
    own = shared if personal is None else Calibration.fit(personal, n_classes)
    return Confidence(shared, own, calibration.least_familiarity(both))


def private_confidence(
    fed: Federation, linear: Linear, familiarity: Familiarity, protect: Protect, **mechanism: Any
) -> tuple[Confidence, float | None]:
    """From one private release, with the accuracy unless noise drowns it. `mechanism` has the `noise_multiplier`."""
    mechanism |= {"clip": CLIPS[protect], "nonnegative": True}
    mechanism |= {"unit": "record"} if protect == "record" else {"client_weights": [1] * fed.n_clients}
    mean = fed.private_mean(summary, *_broadcast(linear, familiarity), **mechanism)
    return noisy_confidence(mean.double().cpu().numpy() / fed.noise_std(**mechanism), fed.n_classes)


def noisy_confidence(total: Floats, n_classes: int) -> tuple[Confidence, float | None]:
    """From a sum of `summary` in units of its noise, so that the curve's prior counts for more where that says less."""
    cells, (wrong, right), (strange, known) = np.split(total, [-4, -2])
    cells = cells.reshape(2, -1)
    counts, clear = np.zeros(calibration.SHAPE), cells.sum(0) > CLEAR * math.sqrt(2)
    if cells[:, clear].sum() > wrong + right > 0:  # The clear cells hold most of the records.
        counts[:, :, NEUTRAL] = (cells.clip(min=0) * clear).repeat(2, 1)
    else:  # Too little is known for a curve: one cautious confidence serves every text.
        counts[:, len(calibration.LEADS) // 2, NEUTRAL] = max(wrong, 0) + CLEAR, max(right - 1, 0)
    curve = Calibration.fit(counts, n_classes)
    usual = max(known - CLEAR, 0) / (max(known, 0) + max(strange, 0) + CLEAR)
    least = float(np.clip(usual / 2, calibration.NEVER_FAMILIAR, calibration.ALWAYS_FAMILIAR))
    accuracy = round(float(np.clip(right / (wrong + right), 0, 1)), 2) if wrong + right > 4 * CLEAR else None
    return Confidence(curve, curve, least), accuracy


def site_tally(holder: Holder, linear: arrays.Arrays, familiarity: arrays.Arrays) -> Tensor:
    x, labels = _features(holder), holder.y.reshape(-1).cpu().numpy()
    scores, familiar = arrays.linear_from(linear).scores(x), arrays.familiarity_from(familiarity)(x)
    return torch.from_numpy(calibration.tally(scores, familiar, labels)).float()


def summary(holder: Holder, linear: arrays.Arrays, familiarity: arrays.Arrays) -> Tensor:
    return summarised(site_tally(holder, linear, familiarity) / holder.y.numel())


def summarised(shares: Tensor) -> Tensor:
    """A tally in few numbers, since each gets noise: the shares by lead, then wrong and right, strange and known."""
    known = shares.sum((0, 1)) @ torch.from_numpy(calibration.FAMILIARITIES).to(shares.dtype)
    by_lead = shares.sum(2).view(2, -1, 2).sum(2)
    return torch.cat([by_lead.flatten(), by_lead.sum(1) / 2, torch.stack([1 - known, known]) / 2])


def _broadcast(linear: Linear, familiarity: Familiarity) -> tuple[arrays.Arrays, arrays.Arrays]:
    return arrays.linear_arrays(linear), arrays.familiarity_arrays(familiarity)


def _features(holder: Holder) -> NDArray[Any]:
    """A site's or a record's, as the featurizer gave them."""
    x = holder.x if holder.x.ndim == 2 else holder.x.unsqueeze(0)
    return as_scipy(x.coalesce()) if x.is_sparse else x.cpu().numpy()
