"""Three made-up sites, and a consortium of them whose letters are handed over in one process."""

import numpy as np

from rca_fab_bench.consortium.account import Policy
from rca_fab_bench.consortium.catalogue import method_name
from rca_fab_bench.consortium.coordinator import coordinator
from rca_fab_bench.consortium.holding import Holding
from rca_fab_bench.consortium.member import Member
from rca_fab_bench.features.registry import featurizer
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.methods import find_method
from rca_fab_bench.harness.training.running import Learner, models_of
from rca_fab_bench.harness.training.storable import parts_of
from rca_fab_bench.tasks.task import Task

LABELS = ("leak", "drift", "dust")
SIZES = {"north": 90, "south": 60, "west": 45}
FEATURES = "sparse:1024"
EXACT = Policy(None)


def word(number):
    return "w" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}")


def reports(site, count=None):
    """Texts and labels. A text has two of its label's 15 words, and six of 200 others."""
    random = np.random.default_rng(SIZES[site])
    labels = random.integers(3, size=count or SIZES[site])
    numbers = np.c_[15 * labels[:, None] + random.integers(15, size=(len(labels), 2))]
    numbers = np.c_[numbers, random.integers(100, 300, (len(labels), 6))]
    return [" ".join(map(word, row)) for row in numbers], labels


def holding(site, count=None, hold_out=0.2):
    return Holding(site, LABELS, *reports(site, count), hold_out)


def member(folder, policy=EXACT, site="north", held=None, approve=(), said=None):
    (folder / site).mkdir(exist_ok=True)
    methods = {method_name(method): method for method in map(find_method, approve)}
    return Member(
        held or holding(site), policy, folder / site, ([] if said is None else said).append, methods, {}
    )


def train(members, method="tfidf", params=None, epsilon=None, protect=None, features=FEATURES):
    """`members` are functions from bytes to bytes, by name."""

    def post(letters):
        return ((site, members[site](letters[site])) for site in reversed(letters))

    arguments = featurizer(features), LABELS, tuple(members), epsilon, protect, post, len
    leader = coordinator(find_method(method), params or {}, *arguments)
    training = leader.train()
    leader.deliver(training.model)
    return training


def simulated(method="tfidf", params=None, features=FEATURES):
    """The models and the ledger of the plain loop on the same training records."""
    held = list(map(holding, SIZES))
    texts = [each.texts[row] for each in held for row in each.train]
    labels = np.concatenate([each.labels[each.train] for each in held])
    task = Task(LABELS, texts, labels, tuple(len(each.train) for each in held), {}, site_names=tuple(SIZES))
    roster = Roster.of(task, featurizer(features))
    run = Learner(find_method(method), params or {}).run(roster, batching=False)
    for exchange in run.ledger.exchanges:
        exchange.clipped_fraction = None
    return parts_of(models_of(run), roster.facts), run.ledger
