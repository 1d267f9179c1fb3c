"""What a result holds. `leaderboard/schema.json` is generated from these classes. Scores are fractions."""

import decimal
import math
import statistics
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Final, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from rca_fab_bench.errors import BenchError
from rca_fab_bench.results import intervals
from rca_fab_bench.results.metrics import Floats
from rca_fab_bench.tasks.config import About
from rca_fab_bench.tasks.registry import tests_of

Track = Literal["centralized", "federated", "client-dp", "record-dp", "local", "self-reported"]
Features = Literal["vocabulary", "hashed", "encoder", "text", "unknown"]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]

SCHEMA_VERSION: Final = 2
TRACKS: tuple[Track, ...] = get_args(Track)
FEATURES: tuple[Features, ...] = get_args(Features)
MAX_NAME_LENGTH = 120
TEXT_COUNTS = ("texts_cut", "texts_unreadable")  # the diagnostics of a model that reads text


class Estimate(Struct, kw_only=True, frozen=True):
    """A metric's mean over training seeds.

    `ci95` is the t-interval over seeds, null for one seed. `sampling_ci95` is the interval over test
    sets of other groups, and follows from the counts in `Scores`.
    """

    mean: Fraction
    ci95: tuple[float, float] | None
    per_seed: Annotated[list[Fraction], Meta(min_length=1)]
    sampling_ci95: tuple[Fraction, Fraction]


class SiteScores(Struct, kw_only=True, frozen=True):
    """Each site's records in a test set and its accuracy over all seeds, in the order of the sites' names.

    `mean` and `p10`, the 10th percentile, count every site once, whatever its size.
    """

    mean: Fraction
    p10: Fraction
    names: Annotated[list[str], Meta(min_length=1)]
    sizes: list[Annotated[int, Meta(ge=1)]]
    accuracy: list[Fraction]

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.sizes) == len(self.accuracy):
            raise BenchError("The sites' names, sizes and accuracies differ in length.")


class Scores(Struct, kw_only=True, frozen=True):
    """The scores on one test set.

    `recall` is keyed by label, in the order of the confusion matrix, and is null for a class without test
    records. `confusion[true][predicted]` and `group_correct` are counts summed over all seeds and models.
    `group_sizes` are the records of each group, such as a sentence frame, in the order of the groups' names.
    `sites` is null for a test set whose records belong to no site.
    """

    accuracy: Estimate
    macro_f1: Estimate
    recall: dict[str, Fraction | None]
    confusion: list[list[Count]]
    group_sizes: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1)]
    group_correct: list[Count]
    sites: SiteScores | None = None

    def __post_init__(self) -> None:
        if {len(self.confusion), *map(len, self.confusion)} != {len(self.recall)}:
            raise BenchError("The confusion matrix needs one row and one column for each label.")
        if len(self.group_sizes) != len(self.group_correct):
            raise BenchError("group_sizes and group_correct differ in length.")
        if not max(sum(self.group_sizes), sum(self.group_correct)) <= sum(map(sum, self.confusion)) < 2**53:
            raise BenchError("The confusion matrix does not count the records that the groups hold.")

    @property
    def correct_per_run(self) -> Floats:
        """Each group's correct records, averaged over seeds and models."""
        return intervals.correct_per_run(self.group_sizes, self.group_correct, self.confusion)


class Spread(Struct, kw_only=True, frozen=True):
    """Accuracy over fresh draws of the partition, with its t-interval (null for one draw)."""

    data_seeds: list[int]
    per_draw: list[Fraction]
    mean: Fraction
    std: Amount | None
    ci95: tuple[float, float] | None


class DatasetId(Struct, kw_only=True, frozen=True):
    """The data that a result was computed on."""

    config: str
    version: str
    sha256: str


class Privacy(Struct, kw_only=True, frozen=True):
    """The guarantee that follows from the ledger.

    `epsilon` is exact. `epsilon_rdp` is the paper's looser bound, null when releases were sampled.
    """

    epsilon: Amount
    epsilon_rdp: Amount | None
    delta: Fraction
    unit: Literal["client", "record"]
    trusted_server: bool
    releases: Count
    sampled: bool

    def __post_init__(self) -> None:
        if not math.isfinite(self.epsilon):
            raise BenchError("An infinite epsilon is no guarantee: such a result has no privacy.")

    @property
    def limit(self) -> float:
        """`epsilon` rounded up, as a command gives it to the harness to enforce."""
        return rounded_up(self.epsilon)


class CurvePoint(Struct, kw_only=True, frozen=True):
    """The accuracy on each test set of a model that the method handed over, and what it had cost by then."""

    rounds: Count
    bytes: Count
    accuracy: dict[str, Fraction]


class Source(Struct, kw_only=True, frozen=True):
    """Kept code or predictions. `file` is relative to the leaderboard folder; `entry` names the function.

    `helpers` has the SHA-256 of each other file of the method, by its path from the folder of `file`.
    """

    kind: Literal["code", "predictions"]
    file: str
    sha256: str
    entry: str | None = None
    helpers: dict[str, str] = {}

    @property
    def files(self) -> dict[str, str]:
        """Every file's SHA-256, by its path from the leaderboard folder."""
        folder = self.file.rpartition("/")[0]
        return {self.file: self.sha256} | {f"{folder}/{path}": each for path, each in self.helpers.items()}


class Result(Struct, kw_only=True, frozen=True, dict=True):
    """One method's scores on one dataset, with what it cost and what is needed to repeat it.

    `gap` is the accuracy on the task's first test set minus that on its second, filled in from `scores`.
    `server_saw` is the most that reached the server: sums alone, single clients' messages, or records.
    `communication_bytes` is `bytes_down`, from the server, plus `bytes_up`. `curve` has a point for each checkpoint.
    `personalised` says that sites were scored with models of their own. Those have seen their site's records without
    noise, so `privacy` holds against the server and the other sites alone. It is null where that was not recorded.
    `validation` says that `scores` are for choosing settings, and that no test set was scored.
    `random_labels` is a private method's accuracy when trained on labels drawn at random.
    `diagnostics` are computed from the records without noise, so they lie outside the privacy guarantee.
    """

    schema_version: Literal[2] = SCHEMA_VERSION
    name: str
    method: str
    params: dict[str, Any] = {}
    dataset: DatasetId
    track: Track
    features: Features
    featurizer: str | None = None
    seeds: Annotated[list[int], Meta(min_length=1)]
    scores: Annotated[dict[str, Scores], Meta(min_length=1)]
    gap: float | None = None
    validation: bool = False
    privacy: Privacy | None = None
    personalised: bool | None = None
    server_saw: Literal["nothing", "sums", "messages", "records"] | None = None
    communication_bytes: Count | None = None
    bytes_down: Count | None = None
    bytes_up: Count | None = None
    rounds: Count | None = None
    passes: Amount | None = None
    curve: list[CurvePoint] = []
    scorer_version: int
    versions: dict[str, str] = {}
    source: Source | None = None
    command: str = ""
    draws: dict[str, Spread] | None = None
    random_labels: dict[str, Fraction] | None = None
    diagnostics: dict[str, float] = {}

    def __post_init__(self) -> None:
        check_name(self.name)
        private_track = f"{self.privacy.unit}-dp" if self.privacy else None
        if private_track != (self.track if self.track.endswith("-dp") else None):
            raise BenchError(f"The track '{self.track}' does not match the result's privacy.")
        if self.track == "self-reported" and self.communication_bytes is not None:
            raise BenchError("A self-reported result cannot claim bytes: no ledger counted them.")
        if self.gap is None:
            msgspec.structs.force_setattr(self, "gap", self.implied_gap)

    @property
    def tests(self) -> Mapping[str, About]:
        """The task's own test sets. Where the registry does not say, those that were scored, under their names."""
        known = tests_of(self.dataset.config)
        complete = known and known.keys() <= self.scores.keys()
        return known if complete else {name: About(name) for name in self.scores}

    @property
    def first_test(self) -> Scores:
        return self.scores[next(iter(self.tests))]

    @cached_property
    def accuracy(self) -> Estimate:
        """What it ranks by: the mean accuracy of `tests`, each of which counts the same."""
        tests = [self.scores[test] for test in self.tests]
        per_seed = list(map(statistics.fmean, zip(*(each.accuracy.per_seed for each in tests), strict=False)))
        return Estimate(
            mean=statistics.fmean(each.accuracy.mean for each in tests),
            ci95=intervals.t_interval(per_seed),
            per_seed=per_seed,
            sampling_ci95=intervals.mean_interval(*((s.group_sizes, s.correct_per_run) for s in tests)),
        )

    @property
    def implied_gap(self) -> float | None:
        first, *others = (self.scores[test].accuracy.mean for test in self.tests)
        return first - others[0] if others else None

    @property
    def models(self) -> list[Any]:
        """What the method returned with each seed: for `fed.local`, a list with each client's. They are not stored."""
        if "_models" not in vars(self):
            raise BenchError("This result has no models. Ask for them with run(..., keep_models=True).")
        return vars(self)["_models"]

    def to_json(self) -> str:
        """The result as indented JSON."""
        return dump_json(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as the plain values of its JSON."""
        return msgspec.json.decode(_encode(self))

    def __repr__(self) -> str:
        facts = [repr(self.name), self.dataset.config, self.track]
        facts += [f"{test} {scores.accuracy.mean:.1%}" for test, scores in self.scores.items()]
        if self.privacy:
            facts.append(f"{self.privacy.unit}-level ε={self.privacy.epsilon:.4g}")
        return f"Result({', '.join(facts)})"


class Leaderboard(Struct, kw_only=True, frozen=True):
    """The content of leaderboard.json."""

    schema_version: Literal[2] = SCHEMA_VERSION
    entries: list[Result]


def weakest(guarantees: list[Privacy]) -> Privacy:
    """The largest ε and δ of any, at the weakest unit and with the most trust."""
    return msgspec.structs.replace(
        max(guarantees, key=lambda privacy: privacy.epsilon),
        delta=max(privacy.delta for privacy in guarantees),
        unit="record" if any(privacy.unit == "record" for privacy in guarantees) else "client",
        trusted_server=any(privacy.trusted_server for privacy in guarantees),
    )


def rounded_up(value: float) -> float:
    """To six digits, so that the printed value is a bound as well."""
    return float(decimal.Context(6, decimal.ROUND_UP).create_decimal(repr(value)))


def check_name(name: str) -> None:
    """Refuse a name that could not stand in a table. Call it before a long run."""
    if not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise BenchError(f"A name needs 1 to {MAX_NAME_LENGTH} characters, not all of them spaces.")
    if any("\ud800" <= character <= "\udfff" for character in name):
        raise BenchError(f"The name {name!r} is not valid Unicode.")


def json_schema() -> str:
    """The JSON Schema of leaderboard.json. One entry follows its `#/$defs/Result`."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Leaderboard)}
    return dump_json(schema) + "\n"


def dump_json(value: object, indent: str = "") -> str:
    """JSON with one field a line, but each list of numbers on a single line: short, and easy to diff."""
    if not indent:
        value = msgspec.json.decode(_encode(value))
    inner = f"{indent} "
    if isinstance(value, dict) and value:
        fields = (f"{inner}{_encode(key).decode()}: {dump_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n" + ",\n".join(inner + dump_json(item, inner) for item in value) + f"\n{indent}]"
    return _encode(value).decode()


def _plain(value: object) -> object:
    """NumPy and torch values as Python's own. Other parameters, such as a function, are recorded by repr."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
