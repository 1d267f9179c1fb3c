"""A site: bytes in, bytes out. It judges each request by its own policy, and writes down all that leaves."""

import contextlib
import datetime
import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rca_fab_bench.consortium import releasing, wire
from rca_fab_bench.consortium.account import EXACT, Account, Charge, Policy
from rca_fab_bench.consortium.catalogue import client_functions, unit_of
from rca_fab_bench.consortium.holding import Holding
from rca_fab_bench.consortium.letters import Answer, Ask, Finish, Ready, Refused, Request, Start, Step, Tally
from rca_fab_bench.consortium.releasing import SiteRun
from rca_fab_bench.consortium.storage import write_private
from rca_fab_bench.consortium.wire import RefusalError
from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.features.reweighting import Reweighting
from rca_fab_bench.federation import arrays, hardware
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.server import Call
from rca_fab_bench.harness.methods import Method, find_method, installed_methods
from rca_fab_bench.harness.training.running import NOMINAL_SIZE
from rca_fab_bench.harness.training.storable import parts_of
from rca_fab_bench.models.arrays import linear_arrays, linear_from
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear, Offset
from rca_fab_bench.models.model import Model
from rca_fab_bench.privacy.accounting import Gaussian
from rca_fab_bench.privacy.release import Release
from rca_fab_bench.runtimes import loop
from rca_fab_bench.runtimes.inbox import Inbox

ACCOUNT, PROGRESS, LOG = "account.json", "run.bin", "sent.log"
# These need no file and no download.
BUILT_IN_FEATURES = r"vocabulary|(hashed|sparse)(:\d{1,7})?"


class Progress(msgspec.Struct):
    """How far a run has come, under which `terms`: the records and the policy. `asked` is the last request's digest."""

    start: Start
    terms: str
    next: int = 0
    asked: str = ""
    what: str = ""
    charge: Charge | None = None


@dataclass
class _Session:
    progress: Progress
    functions: Mapping[str, Any]
    run: SiteRun
    made_up: SiteRun
    reweighting: Reweighting | None = None
    own: dict[int, Any] = field(default_factory=dict)  # what each `local` call made, as arrays
    reply: bytes = b""


class Member:
    """`methods` and `features` are those that the operator approved, beside the installed and built-in ones."""

    def __init__(
        self,
        holding: Holding,
        policy: Policy,
        folder: Path,
        say: Callable[[str], None],
        methods: Mapping[str, Method],
        features: Mapping[str, Featurizer],
    ) -> None:
        self.holding, self.policy, self.folder, self.say = holding, policy, folder, say
        self.methods, self.features = methods, features
        self.account, self.terms = Account(folder / ACCOUNT), f"{holding.digest} {policy}"
        self.session: _Session | None = None
        with contextlib.suppress(FileNotFoundError, RefusalError):
            self._resume(*wire.decode((folder / PROGRESS).read_bytes(), Progress))

    def __call__(self, request: bytes) -> bytes:
        """The reply. A repeated request gets the stored one, so that nothing is drawn or spent twice."""
        digest, session = hashlib.sha256(request).hexdigest(), self.session
        if session and session.progress.asked == digest:
            return self._logged(session.reply, f"again: {session.progress.what}")
        try:
            letter, value = wire.decode(request, Request)
            with hardware.one_thread():
                session, what, gaussian, reply = self._answer(letter, value)
            progress = session.progress
            progress.asked, progress.what, progress.charge = digest, f"run {letter.run}, {what}", None
            if gaussian:
                progress.charge = Charge(
                    secrets.token_hex(8), letter.run, gaussian.unit, gaussian.noise_multiplier
                )
            session.reply, self.session = reply, session
            stored = self._stored(session)
        except (Exception, SystemExit) as error:
            reason = str(error)
            if not isinstance(error, RefusalError):
                self.say(f"Failed, and told the coordinator no more than that: {wire.printable(repr(error))}")
                reason = "The request failed at this site, whose operator can see why."
            self.say(f"Refused: {reason}")
            self.session = None  # A function may have changed half of its state.
            return self._logged(wire.encode(Refused(reason)), f"refusal: {reason}")
        # In this order, a kill leaves no reply or one that is charged on restart. An error here ends `join`.
        write_private(self.folder / PROGRESS, stored)
        if progress.charge:
            self.account.enter(progress.charge)
        return self._logged(reply, progress.what)

    def _answer(self, letter: Request, value: Any) -> tuple[_Session, str, Gaussian | None, bytes]:
        """The session, what leaves in words, what it costs, and the reply."""
        if isinstance(letter, Start):
            session = self._open(Progress(letter, self.terms))
            for step in letter.plan:
                _function(session, step)
            self.policy.permit(letter.plan, self.account)
            self.say(f"Run {letter.run} begins: {letter.method} on {letter.features} features.")
            records = NOMINAL_SIZE if self.policy.protect == "site" else len(self.holding.train)
            return session, f"consent, with a size of {records}", None, wire.encode(Ready(records))
        if not self.session or self.session.progress.start.run != letter.run:
            raise RefusalError(
                "This site is not in that run, or its records or policy have changed. Train again."
            )
        session = self.session
        if isinstance(letter, Finish):
            self._finish(session, letter, value)
            return session, "receipt for the model", None, wire.encode(Answer())
        if isinstance(letter, Tally):
            # Only the multiplier is taken on trust, and that is what is charged.
            noise = letter.gaussian and Gaussian(letter.gaussian.noise_multiplier, "record", nonnegative=True)
            step, name = Step("tally", "", noise), "tally of held-out records"
            self.policy.permit([step], self.account)
            facts = session.run.roster.facts
            answer, sent = Answer(), self.holding.tally(self._shared(session, value), facts.featurizer, noise)
        else:
            step, name = (
                letter.step,
                f"call {letter.number + 1}, {letter.step.kind} of {letter.step.function}",
            )
            self.policy.permit([step], self.account)
            answer, sent = self._call(session, letter, *value)
        if step.kind == "local":
            return session, f"{name}: receipt", None, wire.encode(answer)
        cost = step.gaussian or EXACT
        how = (
            f"noise multiplier {cost.noise_multiplier:.4g} for each {cost.unit}"
            if cost.noise_multiplier
            else "exact"
        )
        return session, f"{name}: {list(wire.shapes(sent))}, {how}", cost, wire.encode(answer, sent)

    def _open(self, progress: Progress) -> _Session:
        start, holding = progress.start, self.holding
        if start.labels != holding.label_names:
            raise RefusalError(
                f"The labels differ: this site's invitation has {', '.join(holding.label_names)}."
            )
        if start.names.count(holding.site) != 1:
            raise RefusalError(f"The run's sites do not include {holding.site}.")
        if start.method not in self.methods and start.method not in installed_methods():
            name = wire.printable(start.method)
            raise RefusalError(
                f"The method {name} is neither installed here nor approved with --approve FILE."
            )
        if start.features not in self.features and not re.fullmatch(BUILT_IN_FEATURES, start.features):
            name = wire.printable(start.features)
            raise RefusalError(f"The features {name} are not approved here with --features NAME.")
        method = self.methods.get(start.method) or find_method(start.method)
        features = self.features.get(start.features) or featurizer(start.features, cache=False)
        run, made_up = (
            SiteRun(method.function, {}, holding.roster(features, start.names, each), 0, OwnCode(method.home))
            for each in (False, True)
        )
        return _Session(progress, client_functions(method), run, made_up)

    def _call(self, session: _Session, ask: Ask, args: Any, kwargs: Any, terms: Any) -> tuple[Answer, Any]:
        run, step, facts = session.run, ask.step, session.run.roster.facts
        if ask.number < session.progress.next or step.kind == "tally":
            raise RefusalError("The call is out of turn.")
        session.progress.next, run.number = ask.number + 1, ask.number
        if terms is not None:
            session.reweighting = _reweighting(terms, session)
        function, place = _function(session, step), facts.names.index(self.holding.site)
        parcel = pack((tuple(args), dict(kwargs)), [function], run.code, sending=True)
        call = Call(step.kind, function, parcel, (), (place,), (1.0,))
        call.reweighting = session.reweighting if ask.reweighted else None
        if step.kind == "local":
            loop.visit(inbox := Inbox(run, call), [0])
            session.own[ask.number] = _as_arrays(inbox.outputs[0], session)
            return Answer(0, inbox.usage.shuffles, inbox.usage.read_text), None
        if step.gaussian:
            # The weight of a record, and so the sensitivity and the noise, follow from this site's own size.
            gaussian = (
                replace(step.gaussian, noise_at="client") if step.gaussian.noise_multiplier else step.gaussian
            )
            call.release = Release(
                gaussian, ask.clip, (facts.sizes[place],), (1.0,), ask.count_share, secret=True
            )
        if self.policy.max_epsilon is None:
            return releasing.exact(run, call, self.account.books.singled_out)
        return releasing.private(run, session.made_up, call)

    def _shared(self, session: _Session, stored: Any) -> Linear:
        facts, shared = session.run.roster.facts, linear_from(stored)
        if shared.reweighting:  # One that did not fit could fail on some records only, and so tell of them.
            _reweighting(vars(shared.reweighting), session)
        return parts_of({None: shared}, facts).shared

    def _finish(self, session: _Session, letter: Finish, stored: Any) -> None:
        facts, shared, personal = session.run.roster.facts, self._shared(session, stored), {}
        if (own := session.own.get(-1 if letter.personal is None else letter.personal)) is not None:
            is_offset = not isinstance(own, dict)
            personal[self.holding.site] = (
                shared.plus(Offset(arrays.as_scipy(own))) if is_offset else linear_from(own)
            )
        familiarity = Familiarity.of_model(shared, facts.featurizer)
        model = Model(
            facts.label_names,
            facts.featurizer,
            shared,
            personal,
            familiarity,
            letter.confidence,
            letter.about,
        )
        folder = self.folder / "models" / letter.run
        model.save(folder)
        self.say(f"The model is in {folder}")
        if self.policy.max_epsilon is not None:
            self.say(
                f"Spent so far: ε = {self.account.epsilon(self.policy.protect):.4g} of {self.policy.max_epsilon:g}."
            )
        try:
            comparison = self.holding.compare(model)
        except Exception as error:  # It depends on the records, so the coordinator must not hear of it.
            comparison = {"verdict": f"The models could not be compared: {error}"}
        write_private(
            self.folder / "comparisons" / f"{letter.run}.json", json.dumps(comparison, indent=1).encode()
        )
        self.say(comparison["verdict"])

    def _stored(self, session: _Session) -> bytes:
        terms = session.reweighting and vars(session.reweighting)
        reply = np.frombuffer(session.reply, np.uint8)
        return wire.encode(
            session.progress, (session.run.states, session.made_up.states, terms, session.own, reply)
        )

    def _resume(self, progress: Progress, value: Any) -> None:
        if progress.terms == self.terms:
            session = self._open(progress)
            session.run.states, session.made_up.states, terms, session.own, reply = value
            session.reweighting, session.reply = terms and Reweighting(**terms), reply.tobytes()
            if progress.charge:
                self.account.enter(progress.charge)
            self.session = session

    def _logged(self, reply: bytes, what: str) -> bytes:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with (self.folder / LOG).open("a", encoding="utf-8") as log:
            log.write(f"{now} {what} ({len(reply):,} bytes, sha256 {hashlib.sha256(reply).hexdigest()})\n")
            log.flush()
            os.fsync(log.fileno())
        return reply


def _function(session: _Session, step: Step) -> Any:
    if step.kind == "tally":
        return None
    function, unit = session.functions.get(step.function), step.gaussian.unit if step.gaussian else "client"
    if function is None or unit_of(function) != unit:
        raise RefusalError(f"The method has no function {wire.printable(step.function)} that takes a {unit}.")
    return function


def _reweighting(terms: Any, session: _Session) -> Reweighting:
    found, facts = Reweighting(**terms), session.run.roster.facts
    fits = (
        found.n_terms == facts.n_terms
        and [each.dtype for each in (found.columns, found.scale, found.rest)]
        == [np.int32, np.float32, np.float32]
        and found.columns.shape == found.scale.shape == (len(found.columns),)
        and found.rest.shape == (facts.n_features - facts.n_terms,)
        and (np.diff(np.r_[-1, found.columns, facts.n_terms]) > 0).all()
        and 0 <= found.power <= 4
        and (abs(np.r_[found.scale, found.rest]) < 1e12).all()
    )
    if not fits:
        raise RefusalError("The reweighting does not fit the features.")
    return found


def _as_arrays(model: Any, session: _Session) -> Any:
    """An offset as a sparse tensor, a model as its arrays, and anything else as None."""
    if isinstance(model, Offset):
        return arrays.as_tensor(model.weights).to_sparse().float()
    with contextlib.suppress(BenchError):
        return linear_arrays(parts_of({None: model}, session.run.roster.facts).shared)
    return None
