"""The `datasets` builder of every config and of fresh draws."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa

from rca_fab_bench.errors import BenchError, whole_number
from rca_fab_bench.generator.configs import VERSION
from rca_fab_bench.generator.parquet import schema, to_table
from rca_fab_bench.generator.splits import CLIENT_ROWS
from rca_fab_bench.tasks.real import RECIPES
from rca_fab_bench.tasks.registry import CONFIGS, DEFAULT, load_split, load_task


@dataclasses.dataclass
class RcaFabBenchConfig(datasets.BuilderConfig):
    """A config name, and optionally the one client whose training and validation records are wanted."""

    client: int | None = None


class RcaFabBench(datasets.ArrowBasedBuilder):
    """Root-cause reports from several sites. The arguments are those of `load_dataset`."""

    BUILDER_CONFIG_CLASS = RcaFabBenchConfig
    BUILDER_CONFIGS = [RcaFabBenchConfig(name=name, version=VERSION) for name in CONFIGS]  # noqa: RUF012
    DEFAULT_CONFIG_NAME = DEFAULT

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
        task = load_task(config_name, alpha=alpha, clients=clients, seed=seed)
        if client is not None:
            client = whole_number("client", client, 0, len(task.sizes) - 1)
        self._labels = task.label_names
        self._splits = {split: load_split(task.config, split) for split in (*CLIENT_ROWS, *task.tests)}
        one_client = {} if client is None else {"client": client}
        # With the records' own digest as its key, the cache cannot serve stale rows.
        super().__init__(
            dataset_name="rca_fab_bench",
            hash=task.sha256[:16],
            name=task.config,
            **one_client,
            **builder_options,
        )

    def _info(self) -> datasets.DatasetInfo:
        real = RECIPES.get(self.config.name)
        return datasets.DatasetInfo(
            description=real["origin"]
            if real
            else "Synthetic, model-written root-cause reports from simulated semiconductor fabs.",
            features=datasets.Features.from_arrow_schema(schema(self._splits["train"], self._labels)),
            license="" if real else "Apache-2.0",
        )

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"split": split}) for split in self._splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[int, pa.Table]]:
        table = to_table(self._splits[split], self._labels)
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
    """Load `config` (default `alpha1`), or a fresh draw, as `datasets.load_dataset` would.

    Only a real task needs the network, the first time.
    Returns a `DatasetDict`, or with `split` a `Dataset`; with `streaming`, their iterable forms.
    `client` keeps one member's training and validation records. The test sets stay whole.
    """
    builder = RcaFabBench(config, client=client, alpha=alpha, clients=clients, seed=seed)
    if not streaming:
        builder.download_and_prepare()
    try:
        return builder.as_streaming_dataset(split) if streaming else builder.as_dataset(split)
    except ValueError as error:
        raise BenchError(str(error)) from None
