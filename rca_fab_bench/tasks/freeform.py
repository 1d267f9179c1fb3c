"""Fab reports written without templates. The published Parquet files are their one copy, and are frozen."""

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.sources import LABELS
from rca_fab_bench.guard import DATA_FILES
from rca_fab_bench.tasks.sites import SPLITS, Columns, SiteRecords, digest, site_config

VERSION = "1.0.0"
SHA256 = "bbedb2a58e03d454cf28ee0d463f4ad68a28be786c043a44dd14149fa3794e2f"
PATHS = {split: f"data/freeform/{split}.parquet" for split in SPLITS}

DATA_FILES.append(r"data[/\\]freeform[/\\]\w+\.parquet$")


def read() -> dict[str, Columns]:
    """The published splits, which must be the frozen ones."""
    from rca_fab_bench.generator.parquet import PUBLISHED_FOLDER, read_columns  # pyarrow is slow to import

    splits = {split: read_columns(PUBLISHED_FOLDER / path) for split, path in PATHS.items()}
    if digest(splits) != SHA256:
        raise BenchError(
            f"The records of freeform in {PUBLISHED_FOLDER} were changed. Install the package again."
        )
    return splits


FREEFORM = site_config("freeform", SiteRecords(LABELS, VERSION, SHA256, read))
