"""`python -m rca_fab_bench.loading_script`, in a checkout: rebuild the published files and the card."""

import shutil

from rca_fab_bench.files import RECORD
from rca_fab_bench.generator.parquet import PUBLISHED_FOLDER
from rca_fab_bench.loading_script.export import generate

if __name__ == "__main__":
    generate(PUBLISHED_FOLDER)
    for path in PUBLISHED_FOLDER.glob(f"{RECORD}*"):  # The manifest is the published files' only record.
        path.unlink()
    shutil.copyfile(PUBLISHED_FOLDER / "README.md", PUBLISHED_FOLDER.parent / "DATASET_CARD.md")
