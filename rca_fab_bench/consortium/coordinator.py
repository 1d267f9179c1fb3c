"""One run from the coordinator's side: a rehearsal, the sites' consent, the rounds, calibration and the model."""

import contextlib
import io
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from rca_fab_bench.consortium import wire
from rca_fab_bench.consortium.catalogue import client_functions, function_name, method_name, unit_of
from rca_fab_bench.consortium.letters import Answer, Finish, Ready, Start, Step, Tally
from rca_fab_bench.consortium.remote import Post, Remote, answers, arguments, at_sites, step_of
from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.federation.ledger import Exchange, Ledger
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import fingerprint
from rca_fab_bench.federation.roster import Facts, Roster
from rca_fab_bench.federation.server import Call
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.training.calibrating import CLIPS, fit_confidence, noisy_confidence, summarised
from rca_fab_bench.harness.training.running import Learner, models_of
from rca_fab_bench.harness.training.storable import about, guarantee_of, parts_of
from rca_fab_bench.models import calibration
from rca_fab_bench.models.arrays import linear_arrays
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.manifest import Confidence, Guarantee, Protect, Score
from rca_fab_bench.models.model import Model
from rca_fab_bench.privacy.accounting import Gaussian, gaussian_epsilon, split_budget
from rca_fab_bench.runtimes import loop, sparse_records
from rca_fab_bench.runtimes.run import Run

TALLY_SHARE = 0.05  # of a record-level budget
HELD_OUT = "held out by the sites"
_SETTINGS = ["The set of labels.", "The method, its parameters and its features."]
PUBLIC = {
    "record": [*_SETTINGS, "Which sites took part, and how many records each has."],
    "site": [*_SETTINGS, "Which sites took part."],
}


class Training(NamedTuple):
    """`run` names the model's folder at each site. `ledger` has the method's calls."""

    run: str
    model: Model
    ledger: Ledger


@dataclass
class Coordinator:
    """`tally` is the request that calibrates the model. A whole site's privacy leaves no room for one."""

    learner: Learner
    facts: Facts
    epsilon: float | None
    protect: Protect | None
    tally: Step | None
    post: Post
    say: Callable[[str], None]
    run: str = field(default_factory=lambda: secrets.token_hex(8))
    personal: int | None = None

    def train(self) -> Training:
        plan, method, names = self._rehearse(), self.learner.method, self.facts.names
        steps = [*plan, self.tally] if self.tally else plan
        start = Start(
            self.run, method_name(method), self.facts.featurizer.name, self.facts.label_names, names, steps
        )
        self.say(f"Asking {', '.join(names)} to begin run {self.run}")
        sizes = tuple(ready.records for _, ready, _ in self._ask(start, None, Ready))
        facts = replace(self.facts, sizes=sizes)
        # The coordinator's roster has the facts, and no record.
        roster = Roster(facts, [], facts.featurizer(["a report"])[:0], np.zeros(0, np.int64))
        remote = Remote(self.post, self.run, self._check, self.say, len(plan))
        run = self.learner.run(roster, self.protect == "site", runtime=remote, max_epsilon=self.epsilon)
        shared, self.personal = _shared(run), run.models[1] if len(run.models) > 1 else None
        confidence, scores = self._calibrate(shared)
        sums = {} if self.protect else {"records": sum(sizes), "sites": len(sizes)}
        privacy, familiarity = self._guarantee(run.ledger), Familiarity.of_model(shared, facts.featurizer)
        origin = about(method, self.learner.params, privacy=privacy, scores=scores, consortium=True, **sums)
        model = Model(facts.label_names, facts.featurizer, shared, {}, familiarity, confidence, origin)
        return Training(self.run, model, run.ledger)

    def deliver(self, model: Model) -> None:
        """Give every site the model. One that refuses it does not keep it from the others."""
        letter = wire.encode(
            Finish(self.run, model.confidence, model.about, self.personal), linear_arrays(model.shared)
        )
        replies = dict(self.post(dict.fromkeys(self.facts.names, letter)))
        list(answers(lambda _: iter(replies.items()), replies, Answer))

    def _rehearse(self) -> list[Step]:
        """Run the method on made-up records, to refuse now what could not cross, and to list its calls."""
        plan = []

        def runtime(run: Run, call: Call) -> Any:
            self._check(call := at_sites(call))
            plan.append(step_of(call))
            wire.encode(None, arguments(call))
            reply = (sparse_records if sparse_records.takes(run, call) else loop).serve(run, call)
            wire.encode(None, (reply if call.kind == "mean" else None, run.states))
            return reply

        facts, classes = self.facts, len(self.facts.label_names)
        size = max(16, classes)
        y = np.arange(size * len(facts.names)) % classes
        texts = [f"made up report {row} of kind{label} with the tool" for row, label in enumerate(y)]
        roster = Roster(replace(facts, sizes=(size,) * len(facts.names)), texts, facts.featurizer(texts), y)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                run = self.learner.run(roster, runtime=runtime, max_epsilon=self.epsilon)
            _shared(run)
            self._guarantee(run.ledger)
        except BenchError as error:
            raise BenchError(f"{self.learner.method.name} cannot train across machines: {error}") from error
        return plan

    def _check(self, call: Call) -> None:
        if call.kind in ("gather", "pooled"):
            raise BenchError(f"it calls fed.{call.kind}, and sites send means only.")
        method, name = self.learner.method, function_name(call.function)
        known, unit = client_functions(method).get(name), "record" if call.per_record else "client"
        if known is None or unit_of(known) != unit:
            raise BenchError(
                f"sites cannot look up {name.partition(':')[2]}. Define it with `def` at the top level of the "
                f"method's file, with `{unit}` as its first parameter."
            )
        if fingerprint(call.function, OwnCode(method.home)) != fingerprint(known, OwnCode(method.home)):
            raise BenchError(
                f"the server changed a global that {known.__name__} uses, which sites would not see. "
                "Pass it as an argument."
            )

    def _calibrate(self, shared: Linear) -> tuple[Confidence, list[Score]]:
        classes, noise = len(self.facts.label_names), self.tally.gaussian if self.tally else None
        nothing = np.zeros_like(summarised(torch.zeros(calibration.SHAPE)).double().numpy())
        total = nothing.copy() if noise else np.zeros(calibration.SHAPE)
        if self.tally:
            self.say("Calibrating on the records that the sites held out")
            for site, _, counts in self._ask(Tally(self.run, noise), linear_arrays(shared), Answer):
                fits = isinstance(counts, np.ndarray) and counts.shape == total.shape
                if not (fits and (abs(counts) < 1e12).all() and (noise or counts.min() >= 0)):
                    raise BenchError(f"The answer of {site} was refused. It is no tally.")
                total += counts
        if noise:
            std = noise.noise_std(CLIPS["record"], math.sqrt(len(self.facts.names)))
            confidence, accuracy = noisy_confidence(total / std, classes)
            return confidence, [] if accuracy is None else [Score(HELD_OUT, accuracy)]
        if not (records := round(total.sum())):
            return noisy_confidence(nothing, classes)[0], []
        return fit_confidence(classes, total), [
            Score(HELD_OUT, round(float(total[1].sum()) / records, 4), records)
        ]

    def _guarantee(self, ledger: Ledger) -> Guarantee | None:
        if not (self.protect and self.epsilon):
            return None
        sites, noise = range(len(self.facts.names)), self.tally and self.tally.gaussian
        tally = Ledger([Exchange("mean", sites, "sums", 0, 0, 0, False, noise)] if noise else [])
        return guarantee_of(
            [Ledger.joined([ledger, tally])], self.epsilon, self.protect, PUBLIC[self.protect]
        )

    def _ask(self, letter: Any, value: Any, kind: type) -> Any:
        return answers(self.post, dict.fromkeys(self.facts.names, wire.encode(letter, value)), kind)


def coordinator(
    method: Method,
    params: Mapping[str, Any],
    features: Featurizer,
    labels: tuple[str, ...],
    names: tuple[str, ...],
    epsilon: float | None,
    protect: Protect | None,
    post: Post,
    say: Callable[[str], None],
) -> Coordinator:
    """With `epsilon`, the method gets as its own `epsilon` what calibration leaves of it."""
    method_name(method)
    params, tally = dict(params), None if protect == "site" else Step("tally")
    if "noise_at" in method.parameters:
        params["noise_at"] = "client"
    if epsilon is not None:
        if "epsilon" in params:
            raise BenchError("Give --epsilon alone, and no parameter of that name.")
        own, noise = split_budget(epsilon, [1 - TALLY_SHARE, TALLY_SHARE])
        tally = tally and Step("tally", "", Gaussian(noise, "record", nonnegative=True, noise_at="client"))
        if "epsilon" in method.parameters:
            params["epsilon"] = gaussian_epsilon(1 / own) if tally else epsilon
    facts = Facts(labels, names, (), features, features(["a report"]).shape[1], torch.device("cpu"))
    return Coordinator(Learner(method, params), facts, epsilon, protect, tally, post, say)


def _shared(run: Run) -> Linear:
    if None not in run.owners:
        raise BenchError("it gives no shared model.")
    return parts_of({None: models_of(run)[None]}, run.roster.facts).shared
