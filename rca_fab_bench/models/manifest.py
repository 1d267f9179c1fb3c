"""What a model's folder says in `model.json`."""

from typing import Literal

import msgspec

from rca_fab_bench.models.calibration import Calibration

FORMAT = 1
Protect = Literal["record", "site"]


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a model did on records that it had not seen. `on` says which. A private model has only a noisy accuracy."""

    on: str
    accuracy: float
    records: int | None = None
    macro_f1: float | None = None
    calibration_error: float | None = None


class Guarantee(msgspec.Struct, frozen=True):
    """The (ε, δ) of the whole folder for replacing one record, or one site's records, given what is `public`."""

    epsilon: float
    delta: float
    protects: Protect
    public: list[str]


class About(msgspec.Struct, frozen=True, kw_only=True):
    """Where a model came from. A private one has no counts of `records` and `sites`.

    `columns` has the names that the user gave for the text, label and site. None is taken from the records.
    """

    method: str
    params: dict[str, bool | int | float | None] = {}
    config: str | None = None
    columns: dict[str, list[str]] = {}
    records: int | None = None
    sites: int | None = None
    privacy: Guarantee | None = None
    scores: list[Score] = []
    consortium: bool = False  # trained across machines


class BySite(msgspec.Struct, frozen=True):
    """The shared model's curves for a text whose site is given: one of the `names` that trained it, or a new one."""

    names: list[str]
    members: Calibration
    new: Calibration


class Confidence(msgspec.Struct, frozen=True):
    """The curves of the `shared` model and of `personal` ones, and the familiarity below which a text is flagged."""

    shared: Calibration
    personal: Calibration
    least_familiarity: float
    by_site: BySite | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`sites` are those with a personal part. `sha256` is the digest of the arrays' file and of all else here."""

    format: int = FORMAT
    written_by: str
    labels: list[str]
    features: str
    sites: list[str]
    confidence: Confidence
    about: About
    sha256: str = ""
