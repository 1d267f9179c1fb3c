"""Alone, federated, pooled and private training on a user's own records, scored on the same held-out records."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.harness.comparison.arms import (
    Arm,
    Learner,
    Sharing,
    commonest_label,
    own_commonest_label,
    train_arms,
)
from rca_fab_bench.harness.comparison.findings import (
    TINY_SITE,
    Cause,
    Confusion,
    Data,
    Findings,
    MethodScores,
    Protocol,
    Site,
    distance_from_quoted,
)
from rca_fab_bench.harness.comparison.lineup import OPEN_METHOD, Lineup
from rca_fab_bench.harness.comparison.shared_features import share
from rca_fab_bench.harness.evaluation import weakest_guarantee
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Plan, held_out_sites
from rca_fab_bench.results import metrics
from rca_fab_bench.results.resampling import UNSCORED, Scorer

ALL_SITES = "All sites"
MOST_CONFUSIONS = 10


class _Row(NamedTuple):
    """One site, or several that are reported together."""

    name: str
    members: list[str]
    scorer: Scorer


def run_comparison(
    records: Records, data: Data, plan: Plan, lineup: Lineup, seed: int, say: Callable[[str], object]
) -> Findings:
    """Train every arm and score it. `say` is told each stage."""
    first = lineup.open[0]
    say(f"Featurizing {len(records):,} records ({first.features.name})")
    # Counted first, so that a model that cannot read the texts is refused before it embeds them.
    losses = {name: count for each in lineup.features for name, count in each.losses(records.texts).items()}
    shared = {each: share(each, records.texts) for each in lineup.features}
    majority, holdouts = (
        commonest_label(records, plan),
        held_out_sites(records, plan),
    )

    def or_guess(predictions: Indices) -> Indices:
        """A site without a model guesses the commonest label, so that every arm answers for the same records."""
        return np.where(predictions == UNSCORED, majority, predictions)

    def train(stage: str, learners: list[Learner], sharing: Sharing = "federated") -> list[Arm]:
        say(stage)
        arms = train_arms(records, shared, learners, plan, sharing, seed)
        return [dataclasses.replace(arm, predictions=or_guess(arm.predictions)) for arm in arms]

    federated = train("Training federated", lineup.open)
    together = federated[0].predictions
    curves = [
        _private(
            train(f"Training with privacy ({each.points[0].method.name})", [each.without_noise, *each.points])
        )
        for each in lineup.curves
    ]
    own = train("Training each site alone", [first], "alone")[0].predictions
    # The default method reads only sums over records, which are the same however the records are divided.
    same = first.method.spec == OPEN_METHOD
    pooled = together if same else train("Training pooled", [first], "pooled")[0].predictions
    say("Holding out whole sites")
    unseen = train_arms(records, shared, [first], holdouts, "federated", seed)[0].predictions
    own_majority = or_guess(own_commonest_label(records, plan))

    everyone = Scorer(records.labels, records.groups, plan.parts, plan.overlap, slice(None))
    rows, mix = _rows(records, everyone), np.bincount(records.labels, minlength=len(records.label_names))

    def site(row: _Row, holdout_scorer: Scorer) -> Site:
        scorer = row.scorer
        labels = np.bincount(records.labels[scorer.rows], minlength=len(mix))
        scores, held_out = scorer.score(together), holdout_scorer.score(unseen)
        return Site(
            name=row.name,
            members=row.members,
            records=int(labels.sum()),
            labels={label: n for label, n in zip(records.label_names, labels.tolist(), strict=True) if n},
            skew=round(float(np.abs(labels / labels.sum() - mix / len(records)).sum() / 2), 6),
            majority=scorer.score(majority),
            own_majority=scorer.score(own_majority),
            alone=scorer.score(own),
            federated=scores,
            pooled=scores if same else scorer.score(pooled),
            held_out=held_out if scores and held_out and held_out.records == scores.records else None,
            federated_minus_alone=scorer.difference(together, own),
            federated_minus_pooled=scorer.difference(together, pooled),
            federated_minus_majority=scorer.difference(together, majority),
        )

    def method(arm: Arm, plain: Arm | None = None, gains: bool = False) -> MethodScores:
        minus = functools.partial(everyone.difference, arm.predictions)
        scores, minus_first, minus_majority = (
            everyone.score(arm.predictions),
            minus(together),
            minus(majority),
        )
        assert scores and minus_first and minus_majority
        return MethodScores(
            name=arm.learner.method.name,
            params=arm.learner.params,
            features=arm.learner.features.name,
            track=Ledger.joined(arm.ledgers).track,
            server_saw=Ledger.joined(arm.ledgers).server_saw,
            privacy=weakest_guarantee(arm.ledgers),
            communication_bytes=max(ledger.bytes for ledger in arm.ledgers),
            scores=scores,
            by_site={row.name: row.scorer.score(arm.predictions) for row in rows},
            minus_first=minus_first,
            minus_alone=minus(own),
            minus_alone_by_site={r.name: r.scorer.difference(arm.predictions, own) for r in rows if gains},
            minus_majority=minus_majority,
            without_noise=everyone.score(plain.predictions) if plain else None,
            minus_without_noise=minus(plain.predictions) if plain else None,
        )

    # A held-out site is scored by one model, which saw none of its parts.
    sites = [site(row, dataclasses.replace(row.scorer, parts=plan.parts[:1], overlap=0.0)) for row in rows]
    across_sites = dataclasses.replace(everyone, parts=holdouts.parts, overlap=holdouts.overlap)
    overall = site(_Row(ALL_SITES, [], everyone), across_sites)
    quoted = [min(points, key=lambda arm: distance_from_quoted(arm.learner.params)) for _, *points in curves]
    causes, confusions = _causes(records, own, together, *(arm.predictions for arm in quoted[:1]))
    text_bytes = np.array([len(text.encode(errors="replace")) for text in records.texts])
    skew = round(sum(each.skew * each.records for each in sites) / len(records), 6)
    return Findings(
        data=msgspec.structs.replace(data, **losses),
        protocol=Protocol(
            features=first.features.name,
            private_features=(quoted[0].learner if quoted else first).features.name,
            splits=len(plan.splits),
            cutoff=plan.cutoff.isoformat() if plan.cutoff else None,
            site_holdouts=len(holdouts.splits),
            seed=seed,
        ),
        overall=msgspec.structs.replace(overall, skew=skew),
        sites=sites,
        methods=list(map(method, federated)),
        private=[method(arm, plain, arm in quoted) for plain, *points in curves for arm in points],
        causes=causes,
        confusions=confusions,
        pooling_bytes=max(int(text_bytes[split.train].sum()) for split in plan.splits),
    )


def _private(curve: list[Arm]) -> list[Arm]:
    for arm in curve[1:]:
        if not (track := Ledger.joined(arm.ledgers).track).endswith("-dp"):
            raise BenchError(
                f"{arm.learner.method.name} takes an epsilon, but is not private: its track is {track}."
            )
    return curve


def _rows(records: Records, everyone: Scorer) -> list[_Row]:
    """The sites from the largest, and then the tiny ones as one."""
    sizes, names, places = np.bincount(records.sites), records.site_names, records.site_rows
    tiny = sizes < TINY_SITE
    tiny &= tiny.sum() > 1
    rows = [
        _Row(names[site], [], dataclasses.replace(everyone, rows=places[site]))
        for site in np.argsort(-sizes, kind="stable").tolist()
        if not tiny[site]
    ]
    if members := [names[site] for site in np.flatnonzero(tiny).tolist()]:
        scorer = dataclasses.replace(everyone, rows=np.flatnonzero(tiny[records.sites]))
        rows.append(_Row(f"{len(members):,} sites with under {TINY_SITE} records", members, scorer))
    return rows


def _causes(records: Records, *arms: Indices) -> tuple[list[Cause], list[Confusion]]:
    """Each cause's recall alone, federated and perhaps in private, and the federated model's commonest mistakes."""
    tested, names = arms[0][0] != UNSCORED, records.label_names
    counts = np.bincount(records.labels[tested], minlength=len(names))
    matrices = [
        metrics.confusion_matrix(records.labels[tested], each[:, tested], len(names)).sum(0) for each in arms
    ]
    recalls = np.stack([metrics.recall(each) for each in matrices], 1).round(6).tolist()
    order = np.argsort(-counts, kind="stable").tolist()
    causes = [Cause(names[label], int(counts[label]), *recalls[label]) for label in order if counts[label]]
    wrong = matrices[1] * ~np.eye(len(names), dtype=bool) / len(arms[0])
    worst = np.argsort(-wrong, axis=None, kind="stable")[:MOST_CONFUSIONS]
    return causes, [
        Confusion(
            names[true],
            names[said],
            float(wrong[true, said]),
            round(float(wrong[true, said] / counts[true]), 6),
        )
        for true, said in zip(*np.divmod(worst, len(names)), strict=True)
        if wrong[true, said]
    ]
