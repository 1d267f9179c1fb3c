"""A digest of this package, so that a stored result is never taken for that of other code or data."""

import functools
import hashlib
from pathlib import Path

import rca_fab_bench

_ELSEWHERE = ("baselines", "cli", "verbs", "reports", "loading_script")


@functools.cache
def package_digest() -> str:
    """This package's version, with the code and data that a score depends on."""
    root, digest = Path(rca_fab_bench.__file__).parent, hashlib.sha256(rca_fab_bench.__version__.encode())
    baselines = Path(rca_fab_bench.__path__[-1], "baselines")
    scored = [path for path in root.rglob("*") if path.relative_to(root).parts[0] not in _ELSEWHERE]
    for path in [*sorted(scored), *sorted(baselines.iterdir())]:
        if path.suffix in (".py", ".toml", ".txt", ".parquet"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
