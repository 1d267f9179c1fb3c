"""Training across real sites, each on its own machine with its own records."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rca_fab_bench.errors import BenchError, import_extra, real_number
from rca_fab_bench.files import OutputFolder

if TYPE_CHECKING:
    from rca_fab_bench.consortium.coordinator import Training
    from rca_fab_bench.models.manifest import Protect

Folder = str | os.PathLike[str]
Say = Callable[[str], None]

FEWEST_RECORDS = 10
DEFAULT_METHODS = {None: "tfidf", "record": "dp-tfidf", "site": "site-dp-tfidf"}
EXACT_NOTICE = """\
With --exact, the coordinator sees this site's own sums, without noise: its number of records, how many
hold each word and pair of words under each label, gradients, and how often the shared model is right
here. Words are hashed, but anyone can hash a guess, such as a name or a lot number. No text leaves.
A coordinator who sets out to can still work out the words of single records from the sums. If you do
not trust it that far, join with --max-epsilon."""


def consortium_init(folder: Folder, host: str, sites: Sequence[str], labels: Sequence[str]) -> list[Path]:
    """Make a consortium in a new `folder`, and return the invitations. `host` is the HOST:PORT that sites dial."""
    _need_flower()
    from rca_fab_bench.consortium import papers
    from rca_fab_bench.records.private import label_set

    return papers.found(Path(folder).expanduser(), host, sites, label_set(labels))


def consortium_withdraw(folder: Folder, site: str) -> None:
    """Withdraw a site's invitation. A running link shuts the site out at once."""
    _need_flower()
    from rca_fab_bench.consortium import papers, storage

    path = Path(folder).expanduser()
    consortium = papers.members(path)
    if consortium.sites.pop(site, None) is None:
        raise BenchError(f"{site!r} is not a member. The members: {', '.join(consortium.sites)}.")
    storage.store(path / papers.MEMBERS, consortium)


def consortium_serve(folder: Folder, *, listen: str | None = None, progress: Say = print) -> None:
    """Carry the consortium's messages until interrupted. It listens at the invitations' address, or at `listen`."""
    _need_flower()
    from rca_fab_bench.consortium import link, papers

    path = Path(folder).expanduser()
    host = papers.members(path).host
    with _alone(path / "serve.lock", f"{path} is being served already."):
        link.serve(path, listen or host, progress)


def consortium_join(
    invitation: Folder,
    source: object,
    *,
    max_epsilon: float | None = None,
    exact: bool = False,
    protect: "Protect | None" = None,
    state: Folder | None = None,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    encoding: str | None = None,
    hold_out: float = 0.2,
    approve: Sequence[Folder] = (),
    features: Sequence[str] = (),
    progress: Say = print,
) -> None:
    """Take part with the records in `source` until interrupted. Give `max_epsilon`, or else `exact=True`.

    `approve` has method files that may run here, and `features` encoders. `state` keeps the account and the models.
    """
    if (max_epsilon is not None) == bool(exact) or protect not in ((None,) if exact else DEFAULT_METHODS):
        raise BenchError(
            "Choose a policy: --max-epsilon E, with --protect record or site if you like, or --exact."
        )
    if (
        max_epsilon is not None
        and not 0 < (max_epsilon := real_number("max_epsilon", max_epsilon)) < math.inf
    ):
        raise BenchError(f"--max-epsilon must be above 0 and finite, not {max_epsilon}.")
    if not 0 <= real_number("hold_out", hold_out) <= 0.5:
        raise BenchError(f"--hold-out is a share from 0 to 0.5, not {hold_out}.")
    _need_flower()
    from rca_fab_bench.consortium import papers, storage
    from rca_fab_bench.records.private import read_private_records

    invited = storage.load(Path(invitation).expanduser(), papers.Invitation, "invitation")
    # A site column would sort the rows, and so let one record change which others are held out.
    records = read_private_records(source, invited.labels, text, label, "", encoding=encoding)
    if len(records) < FEWEST_RECORDS:
        raise BenchError(f"A site needs at least {FEWEST_RECORDS} records, and this one has {len(records)}.")
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "rca_fab_bench")
    folder = Path(state or home / f"{invited.consortium}-{invited.site}").expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    from rca_fab_bench.consortium import account, catalogue, holding, member, post
    from rca_fab_bench.features.registry import featurizer
    from rca_fab_bench.harness.methods import find_method

    methods = {catalogue.method_name(method): method for method in map(find_method, approve)}
    encoders = {each.name: each for each in (featurizer(name, cache=False) for name in features)}
    held = holding.Holding(invited.site, invited.labels, records.texts, records.labels, float(hold_out))
    policy = account.Policy(max_epsilon, protect or "record")
    with _alone(folder / "join.lock", f"Another `consortium join` is using {folder}."):
        site = member.Member(held, policy, folder, progress, methods, encoders)
        spent = site.account.epsilon(policy.protect)
        if not exact and spent == math.inf:
            raise BenchError(
                f"By the account in {folder}, this site has sent sums that no ε for each {policy.protect} covers. "
                "Give another --state only for other records."
            )
        progress(
            EXACT_NOTICE
            if exact
            else f"Spent so far: ε = {spent:.4g} of {max_epsilon:g}, for each {policy.protect}."
        )
        for name, method in methods.items():
            progress(f"Approved: {method.spec}, {name}")
        progress(
            f"{len(held.train):,} records train and {len(held.held):,} are held out. The log is {folder / member.LOG}"
        )
        post.attend(invited, site, progress)


def consortium_train(
    folder: Folder,
    out: Folder,
    *,
    method: Folder | None = None,
    params: Mapping[str, Any] | None = None,
    features: str | None = None,
    epsilon: float | None = None,
    protect: "Protect | None" = None,
    wait: float = 300.0,
    progress: Say = print,
) -> "Training":
    """Train on all members' records, save the model in `out`, and give it to every site.

    With `epsilon`, the model is private for each record or, with `protect="site"`, each site.
    A site that does not answer a request within `wait` seconds ends the run.
    """
    if protect not in DEFAULT_METHODS:
        raise BenchError(f"protect must be 'record' or 'site', not {protect!r}.")
    if epsilon is not None:
        protect = protect or "record"
    elif protect is not None:
        raise BenchError("--protect is for a private model. Give its budget too: --epsilon E.")
    if not 1 <= real_number("wait", wait) <= 1e6:
        raise BenchError(f"--wait is from 1 to 1,000,000 seconds, not {wait}.")
    _need_flower()
    from rca_fab_bench.consortium import papers, post
    from rca_fab_bench.models.folder import FILES

    path = Path(folder).expanduser()
    consortium = papers.members(path)
    if not consortium.sites:
        raise BenchError(f"{path} has no member left.")
    OutputFolder(out, "train").check(FILES)

    from rca_fab_bench.consortium.coordinator import coordinator
    from rca_fab_bench.features.registry import featurizer
    from rca_fab_bench.harness.methods import find_method

    found = find_method(method or DEFAULT_METHODS[protect])
    mapping = featurizer(features or found.features("hashed"), cache=False)
    dispatch, names = post.Dispatch(path, float(wait), progress), tuple(consortium.sites)
    leader = coordinator(
        found, params or {}, mapping, consortium.labels, names, epsilon, protect, dispatch, progress
    )
    with _alone(path / "train.lock", f"Another `consortium train` is using {path}."):
        training = leader.train()
        training.model.save(out)
        progress("Sending the model to the sites")
        try:
            leader.deliver(training.model)
        except BenchError as error:
            raise BenchError(f"The model is in {out}, but not every site has it. {error}") from error
    return training


def _need_flower() -> None:
    # Flower reads these when it is imported. None of its code that would report home is called, either.
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    import_extra("flwr", "flower")


def _alone(path: Path, otherwise: str) -> Any:
    from filelock import FileLock, Timeout

    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout:
        raise BenchError(otherwise) from None
