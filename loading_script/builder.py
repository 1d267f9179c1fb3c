"""The `datasets` builder of the published configs and of fresh draws."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.configs import (
    CONFIGS,
    DEFAULT_CONFIG,
    VERSION,
    draw_parameters,
    whole_number,
)
from rca_fab_bench.generator.configs import config_name as resolve_config
from rca_fab_bench.generator.parquet import SCHEMA, to_table
from rca_fab_bench.generator.splits import CLIENT_ROWS, SPLITS, config_sha256
from rca_fab_bench.tasks.paper import load_split


@dataclasses.dataclass
class RcaFabBenchConfig(datasets.BuilderConfig):
    """A config name, and optionally the one client whose training and validation records are wanted."""

    client: int | None = None


class RcaFabBench(datasets.ArrowBasedBuilder):
    """Synthetic root-cause reports from simulated fabs. The arguments are those of `load_dataset`."""

    BUILDER_CONFIG_CLASS = RcaFabBenchConfig
    BUILDER_CONFIGS = [RcaFabBenchConfig(name=name, version=VERSION) for name in CONFIGS]  # noqa: RUF012
    DEFAULT_CONFIG_NAME = DEFAULT_CONFIG

    def __init__(
        self,
        config_name: str | None = None,
        *,
        client: int | None = None,
        alpha: float | None = None,
        clients: int | None = None,
        seed: int | None = None,
        **builder_options: Any,
    ) -> None:
        name = resolve_config(config_name, alpha=alpha, clients=clients, seed=seed)
        if client is not None:
            client = whole_number("client", client, 0, draw_parameters(name).clients - 1)
        self._splits = {split: load_split(name, split) for split in SPLITS}
        # With the records' own digest as its key, the cache cannot serve stale rows.
        digest = config_sha256(self._splits.values())[:16]
        one_client = {} if client is None else {"client": client}
        super().__init__(
            dataset_name="rca_fab_bench", hash=digest, name=name, **one_client, **builder_options
        )

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description="Synthetic, model-written root-cause reports from simulated semiconductor fabs.",
            features=datasets.Features.from_arrow_schema(SCHEMA),
            license="Apache-2.0",
        )

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"split": split}) for split in SPLITS]

    def _generate_tables(self, split: str) -> Iterator[tuple[int, pa.Table]]:
        table = to_table(self._splits[split])
        if self.config.client is not None and split in CLIENT_ROWS:
            table = table.filter(self._splits[split].client_id == self.config.client)
        yield 0, table


def load_dataset(
    config: str | None = None,
    split: str | None = None,
    *,
    streaming: bool = False,
    client: int | None = None,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> Any:
    """Load `config` (default `alpha1`), or a fresh draw, as `datasets.load_dataset` would, with no network.

    Returns a `DatasetDict`, or with `split` a `Dataset`; with `streaming`, their iterable forms.
    `client` keeps one fab's training and validation records. The test sets stay whole.
    """
    builder = RcaFabBench(config, client=client, alpha=alpha, clients=clients, seed=seed)
    if not streaming:
        builder.download_and_prepare()
    try:
        return builder.as_streaming_dataset(split) if streaming else builder.as_dataset(split)
    except ValueError as error:
        raise BenchError(str(error)) from None
