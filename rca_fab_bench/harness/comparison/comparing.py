"""Alone, federated, pooled and private training on a user's own records, scored on the same held-out records."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.harness.comparison.arms import Arm, commonest_label, train_arms
from rca_fab_bench.harness.comparison.findings import Data, Findings, MethodScores, Protocol, Site
from rca_fab_bench.harness.comparison.lineup import Lineup
from rca_fab_bench.harness.comparison.shared_features import share
from rca_fab_bench.harness.evaluation import weakest_guarantee
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Plan, held_out_sites
from rca_fab_bench.results.resampling import Scorer

ALL_SITES = "All sites"


def run_comparison(
    records: Records, plan: Plan, lineup: Lineup, seed: int, say: Callable[[str], object]
) -> Findings:
    """Train every arm and score it. `say` is told each stage."""
    say(f"Featurizing {len(records):,} records ({lineup.features.name})")
    features, holdouts = {lineup.features, lineup.private_features}, held_out_sites(records, plan)
    # Counted first, so that a model that cannot read the texts is refused before it embeds them.
    losses = {name: count for each in features for name, count in each.losses(records.texts).items()}
    shared = {each: share(each, records.texts) for each in features}
    train = functools.partial(train_arms, records, shared[lineup.features], seed=seed)
    say("Training federated")
    federated = train(lineup.open, plan, "federated")
    say("Training with privacy")
    private = train_arms(records, shared[lineup.private_features], lineup.private, plan, "federated", seed)
    for arm in private:
        if not (track := Ledger.joined(arm.ledgers).track).endswith("-dp"):
            raise BenchError(
                f"{arm.learner.method.name} takes an epsilon, but is not private: its track is {track}."
            )
    say("Training each site alone")
    own = train(lineup.open[:1], plan, "alone")[0].predictions
    say("Training pooled")
    pooled = train(lineup.open[:1], plan, "pooled")[0].predictions
    say("Holding out whole sites")
    unseen = train(lineup.open[:1], holdouts, "federated")[0].predictions
    together = federated[0].predictions
    majority = commonest_label(records, plan, [slice(0, len(records))])
    own_majority = commonest_label(records, plan, records.site_rows)

    everyone = Scorer(records.labels, records.groups, plan.parts, plan.overlap, slice(None))
    each_site = [dataclasses.replace(everyone, rows=rows) for rows in records.site_rows]
    across_sites = dataclasses.replace(everyone, parts=holdouts.parts, overlap=holdouts.overlap)
    counts = np.zeros((len(records.site_names), len(records.label_names)), np.int64)
    np.add.at(counts, (records.sites, records.labels), 1)
    skews = np.abs(counts / counts.sum(1, keepdims=True) - counts.sum(0) / len(records)).sum(1) / 2

    def site(name: str, labels: Indices, skew: float, scorer: Scorer, holdout_scorer: Scorer) -> Site:
        return Site(
            name=name,
            records=int(labels.sum()),
            labels={label: n for label, n in zip(records.label_names, labels.tolist(), strict=True) if n},
            skew=round(float(skew), 6),
            majority=scorer.score(majority),
            own_majority=scorer.score(own_majority),
            alone=scorer.score(own),
            federated=scorer.score(together),
            pooled=scorer.score(pooled),
            held_out=holdout_scorer.score(unseen),
            federated_minus_alone=scorer.difference(together, own),
            federated_minus_pooled=scorer.difference(together, pooled),
            federated_minus_majority=scorer.difference(together, majority),
        )

    def method(arm: Arm) -> MethodScores:
        name, scores = arm.learner.method.name, everyone.score(arm.predictions)
        minus_first, minus_majority = (
            everyone.difference(arm.predictions, each) for each in (together, majority)
        )
        if not (scores and minus_first and minus_majority):
            raise BenchError(f"{name} cannot be scored: no site has both training and test records.")
        return MethodScores(
            name=name,
            params=arm.learner.params,
            track=Ledger.joined(arm.ledgers).track,
            privacy=weakest_guarantee(arm.ledgers),
            communication_bytes=max(ledger.bytes for ledger in arm.ledgers),
            scores=scores,
            by_site={n: s.score(arm.predictions) for n, s in zip(records.site_names, each_site, strict=True)},
            minus_first=minus_first,
            minus_alone=everyone.difference(arm.predictions, own),
            minus_majority=minus_majority,
        )

    overall = site(ALL_SITES, counts.sum(0), skews @ counts.sum(1) / len(records), everyone, across_sites)
    text_bytes = np.array([len(text.encode(errors="replace")) for text in records.texts])
    return Findings(
        data=_data(records, overall.labels, losses),
        protocol=Protocol(
            features=lineup.features.name,
            private_features=lineup.private_features.name,
            splits=len(plan.splits),
            cutoff=plan.cutoff.isoformat() if plan.cutoff else None,
            site_holdouts=len(holdouts.splits),
            seed=seed,
        ),
        overall=overall,
        # A held-out site is scored by one model, which saw none of its parts.
        sites=[
            site(name, labels, skew, scorer, dataclasses.replace(scorer, parts=plan.parts[:1], overlap=0.0))
            for name, labels, skew, scorer in zip(records.site_names, counts, skews, each_site, strict=True)
        ],
        methods=list(map(method, federated)),
        private=list(map(method, private)),
        pooling_bytes=max(int(text_bytes[split.train].sum()) for split in plan.splits),
    )


def _data(records: Records, labels: dict[str, int], losses: dict[str, int]) -> Data:
    def texts_with_several(values: Indices) -> int:
        size = values.max() + 1
        return int((np.bincount(np.unique(records.groups * size + values) // size) > 1).sum())

    return Data(
        columns=records.columns,
        rows=records.rows,
        records=len(records),
        repeats=records.rows - len(records) - sum(records.skipped.values()),
        skipped=records.skipped,
        texts_at_several_sites=texts_with_several(records.sites),
        texts_with_several_labels=texts_with_several(records.labels),
        labels=labels,
        labels_without_records=records.emptied["label"],
        sites_without_records=records.emptied["site"],
        **losses,
    )
