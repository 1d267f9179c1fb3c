import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Set before the Hugging Face libraries are imported: a warm cache hides failures, and nothing may report home.
_scratch = tempfile.TemporaryDirectory(prefix="rca-fab-bench-tests-")
os.environ["HF_HOME"] = os.path.join(_scratch.name, "huggingface")
os.environ["XDG_CACHE_HOME"] = os.path.join(_scratch.name, "cache")
os.environ["RCA_FAB_BENCH_SOURCES"] = os.path.join(_scratch.name, "no-sources")  # so no test downloads
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def board_1_0_0(tmp_path):
    """A copy of the leaderboard folder of release 1.0.0."""
    with tarfile.open(Path(__file__).with_name("fixtures") / "leaderboard-1.0.0.tar.gz") as archive:
        archive.extractall(tmp_path / "1.0.0", filter="data")
    return tmp_path / "1.0.0" / "leaderboard"
