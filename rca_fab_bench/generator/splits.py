"""Drawing the splits: the clients' training and validation records, and the balanced test sets."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from rca_fab_bench.generator.configs import FABS, draw_parameters
from rca_fab_bench.generator.dirichlet import dirichlet
from rca_fab_bench.generator.narratives import TAGS, Indices, narrate, pick, pick_weighted
from rca_fab_bench.generator.sources import LABELS, read_bank
from rca_fab_bench.guard import refuse_in_a_method
from rca_fab_bench.randomness import bits, bits_at, key, permutation, uniform

CLIENT_ROWS = {"train": range(204), "validation": range(204, 240)}
RECORDS_PER_CLIENT = 240
LABEL_NOISE = 0.06
TEST_BANKS = {"test_id": "training", "test_template_disjoint": "disjoint"}
TEST_SIZE = 480
TEST_SEED = 42017
SPLITS = (*CLIENT_ROWS, *TEST_BANKS)
_TEST_SERIALS = len(TEST_BANKS) * TEST_SIZE  # the first serials are the test sets', so no client shares a tag


@dataclass(frozen=True, eq=False)
class Split:
    """The columns of a split. `label` is the observed label, and `clean_label` the class of the frame."""

    id: list[str]
    text: list[str]
    label: Indices
    clean_label: Indices
    client_id: Indices
    frame_id: list[str]

    @cached_property
    def sha256(self) -> str:
        return columns_sha256(self)


def columns_sha256(split: Any) -> str:
    """A digest of a split's columns in order: strings as UTF-8 lines, numbers as little-endian int64."""
    digest = hashlib.sha256()
    for column in (getattr(split, each.name) for each in fields(split)):
        for start in range(0, len(column), 10_000):  # a large draw is never copied whole
            block = column[start : start + 10_000]
            digest.update(
                "\n".join([*block, ""]).encode() if isinstance(block, list) else block.astype("<i8")
            )
    return digest.hexdigest()


def config_sha256(splits: Iterable[Split]) -> str:
    """The digest of a config's records, from its splits in the order of `SPLITS`."""
    return hashlib.sha256("".join(split.sha256 for split in splits).encode()).hexdigest()


def draw_split(config: str, split: str) -> Split:
    """Any split of any config, from the generator."""
    refuse_in_a_method()
    return draw_test(split) if split in TEST_BANKS else draw_clients(config, split)


def draw_clients(config: str, split: str) -> Split:
    """The `train` or `validation` records, client by client. A larger roster extends a smaller one."""
    alpha, clients, seed = draw_parameters(config)
    rows = CLIENT_ROWS[split]
    shares = dirichlet(bits(key(seed, "class shares"), clients), alpha, len(LABELS))
    client_ids = np.arange(clients, dtype=np.int64).repeat(len(rows))
    positions = client_ids * RECORDS_PER_CLIENT + np.tile(np.array(rows), clients)
    u_class, u_frame, u_noise, u_other = uniform(bits_at(key(seed, "labels"), positions), 4).T

    clean = pick_weighted(u_class.reshape(clients, -1), shares[:, None]).ravel()
    others = (clean + 1 + pick(u_other, len(LABELS) - 1)) % len(LABELS)
    bank = read_bank("training")
    counts = np.array(bank.counts)
    frames = (counts.cumsum() - counts)[clean] + pick(u_frame, counts[clean])
    serials = _TEST_SERIALS + (key(seed, "first lot") % TAGS + positions) % (TAGS - _TEST_SERIALS)
    suffixes = [f"-{row:03}" for row in rows]
    return Split(
        id=[stem + suffix for stem in (f"{config}-fab{k}" for k in range(clients)) for suffix in suffixes],
        text=narrate(bank, frames, client_ids, serials, bits_at(key(seed, "texts"), positions)),
        label=np.where(u_noise < LABEL_NOISE, others, clean),
        clean_label=clean,
        client_id=client_ids,
        frame_id=np.array(bank.frame_ids, object)[frames].tolist(),
    )


def draw_test(split: str) -> Split:
    """A shuffled test set with no label noise, balanced over classes, a class's frames, and fabs."""
    bank = read_bank(TEST_BANKS[split])
    counts = np.array(bank.counts)
    per_class = TEST_SIZE // len(LABELS)
    labels, places = np.divmod(permutation(key(TEST_SEED, split, "order"), TEST_SIZE), per_class)
    frames = (counts.cumsum() - counts)[labels] + places * counts[labels] // per_class
    fabs = places % FABS
    serials = list(TEST_BANKS).index(split) * TEST_SIZE + np.arange(TEST_SIZE, dtype=np.int64)
    return Split(
        id=[f"{split}-{row:03}" for row in range(TEST_SIZE)],
        text=narrate(bank, frames, fabs, serials, bits(key(TEST_SEED, split, "texts"), TEST_SIZE)),
        label=labels,
        clean_label=labels,
        client_id=fabs,
        frame_id=[bank.frame_ids[frame] for frame in frames],
    )
