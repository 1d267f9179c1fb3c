"""Alone, federated, pooled and private training on a user's own records, scored on the same held-out records."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.comparison.arms import Learner, Trainer
from rca_fab_bench.harness.comparison.findings import Data, Findings, MethodScores, Protocol, Site
from rca_fab_bench.harness.comparison.lineup import Lineup
from rca_fab_bench.harness.comparison.shared_features import share
from rca_fab_bench.harness.evaluation import weakest_guarantee
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Plan, held_out_sites
from rca_fab_bench.results.resampling import Metrics, Scorer

ALL_SITES = "All sites"


def run_comparison(
    records: Records, plan: Plan, lineup: Lineup, seed: int, say: Callable[[str], object]
) -> Findings:
    """Train every arm and score it. `say` is told each stage."""
    floor, first, holdouts = lineup.floor, lineup.open[0], held_out_sites(records, plan)
    say(f"Featurizing {len(records):,} records ({first.features.name})")
    features = {each.features for each in (floor, *lineup.open, *lineup.private)}
    # Counted first, so that a model that cannot read the texts is refused before it embeds them.
    losses = {name: count for each in features for name, count in each.losses(records.texts).items()}
    trainer = Trainer(records, {each: share(each, records.texts) for each in features}, seed)
    say("Training federated")
    federated = trainer.arms([floor, *lineup.open], plan, "federated")
    say("Training with privacy")
    federated |= trainer.arms(lineup.private, plan, "federated")
    for learner in lineup.private:
        if not (track := federated[learner].track).endswith("-dp"):
            raise BenchError(
                f"{learner.method.name} takes an epsilon, but is not private: its track is {track}."
            )
    say("Training each site alone")
    alone = trainer.arms([floor, first], plan, "alone")
    say("Training pooled")
    pooled = trainer.arms([first], plan, "pooled")[first].predictions
    say("Holding out whole sites")
    unseen = trainer.arms([first], holdouts, "federated")[first].predictions

    everyone = Scorer(records.labels, records.groups, plan.parts, plan.overlap, slice(None))
    each_site = [dataclasses.replace(everyone, rows=rows) for rows in records.site_rows]
    across_sites = dataclasses.replace(everyone, parts=holdouts.parts, overlap=holdouts.overlap)
    majority, together, own = (
        federated[floor].predictions,
        federated[first].predictions,
        alone[first].predictions,
    )
    counts = np.stack(
        [np.bincount(records.labels[rows], minlength=len(records.label_names)) for rows in records.site_rows]
    )
    skews = np.abs(counts / counts.sum(1, keepdims=True) - counts.sum(0) / len(records)).sum(1) / 2

    def site(name: str, labels: Indices, skew: float, scorer: Scorer, holdout_scorer: Scorer) -> Site:
        return Site(
            name=name,
            records=int(labels.sum()),
            labels={label: n for label, n in zip(records.label_names, labels.tolist(), strict=True) if n},
            skew=round(float(skew), 6),
            majority=scorer.score(majority),
            own_majority=scorer.score(alone[floor].predictions),
            alone=scorer.score(own),
            federated=scorer.score(together),
            pooled=scorer.score(pooled),
            held_out=holdout_scorer.score(unseen),
            federated_minus_alone=scorer.difference(together, own),
            federated_minus_pooled=scorer.difference(together, pooled),
            federated_minus_majority=scorer.difference(together, majority),
        )

    def method(learner: Learner) -> MethodScores:
        arm = federated[learner]
        return MethodScores(
            name=learner.method.name,
            params=learner.params,
            track=arm.track,
            privacy=weakest_guarantee(arm.ledgers),
            communication_bytes=max(ledger.bytes for ledger in arm.ledgers),
            scores=_required(everyone.score(arm.predictions), learner),
            by_site={n: s.score(arm.predictions) for n, s in zip(records.site_names, each_site, strict=True)},
            minus_first=_required(everyone.difference(arm.predictions, together), learner),
            minus_alone=everyone.difference(arm.predictions, own),
            minus_majority=_required(everyone.difference(arm.predictions, majority), learner),
        )

    overall = site(ALL_SITES, counts.sum(0), skews @ counts.sum(1) / len(records), everyone, across_sites)
    text_bytes = np.array([len(text.encode(errors="replace")) for text in records.texts])
    return Findings(
        data=_data(records, overall.labels, losses),
        protocol=Protocol(
            features=first.features.name,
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
        methods=list(map(method, lineup.open)),
        private=list(map(method, lineup.private)),
        pooling_bytes=max(int(text_bytes[split.train].sum()) for split in plan.splits),
    )


def _required(metrics: Metrics | None, learner: Learner) -> Metrics:
    if metrics is None:
        raise BenchError(
            f"{learner.method.name} cannot be scored: no site has both training and test records."
        )
    return metrics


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
