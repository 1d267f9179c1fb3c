"""The real tasks, which `real.toml` pins: prepared from public files on first use, and then kept in the cache."""

import contextlib
import functools
import hashlib
import html
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import cache_folder, write_atomically
from rca_fab_bench.guard import DATA_FILES
from rca_fab_bench.tasks.downloads import Source, fetch
from rca_fab_bench.tasks.sites import Columns, Report, SiteConfig, SiteRecords, divide, encoded, site_config

Recipe = Mapping[str, Any]

RECIPES: dict[str, Recipe] = tomllib.loads(Path(__file__).with_name("real.toml").read_text("utf-8"))

_MARKUP = re.compile(r"(?i)</?(?:p|br|a)(?: href=[^>]*)?>|[\x00-\x1f]")
_ENTITY = re.compile(r"&#?\w+;")


def real_config(name: str, recipe: Recipe) -> SiteConfig:
    for file in recipe["source"]["files"]:
        DATA_FILES.append(r"[/\\]".join(map(re.escape, [*recipe["source"]["folder"].split("/"), file])) + "$")
    read = functools.partial(_cached, name, recipe)
    return site_config(
        name, SiteRecords(tuple(recipe["labels"].values()), recipe["version"], recipe["sha256"], read)
    )


def prepare(name: str, recipe: Recipe) -> dict[str, Columns]:
    """The task's splits, from its source files."""
    from rca_fab_bench.tasks import agencies
    from rca_fab_bench.tasks.masking import masked

    source, read = Source(**recipe["source"]), getattr(agencies, name)
    contents = {file: fetch(source, file) for file in source.files}
    print(f"Preparing {name}. This is done once.", file=sys.stderr)
    labels = {cause: index for index, cause in enumerate(recipe["labels"])}
    reports = [
        Report(site, labels[cause], masked(_tidy(text)))
        for file, content in contents.items()
        for site, cause, text in read(file, content, recipe.get("firms", {}))
        if cause in labels
    ]
    return divide(name, reports, lambda site, size: size >= recipe["least_records"])


def _tidy(text: str) -> str:
    """`text` without the HTML, control characters and runs of spaces that the agencies' forms left in it."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return " ".join(_MARKUP.sub(" ", text).split())


def _cached(name: str, recipe: Recipe) -> dict[str, Columns]:
    """The pinned records. The cache needs no lock: it is written in one step, and believed only by its digest."""
    path = cache_folder() / "prepared" / f"{name}-{recipe['sha256'][:16]}.json"
    with contextlib.suppress(OSError):
        if hashlib.sha256(content := path.read_bytes()).hexdigest() == recipe["sha256"]:
            return json.loads(content)
    splits = prepare(name, recipe)
    if (found := hashlib.sha256(content := encoded(splits)).hexdigest()) != recipe["sha256"]:
        raise BenchError(
            f"The records of {name} came out with the digest {found}, not {recipe['sha256']}, so scores on them "
            "would not compare with others. The source files are right: please report this as a bug."
        )
    try:
        write_atomically(path, content)
    except OSError as error:
        warnings.warn(
            f"Cannot keep {name} in {path.parent} ({error}), so it will be prepared again.", stacklevel=1
        )
    return splits


DATA_FILES.append(r"rca_fab_bench[/\\]prepared[/\\]")
REAL = [real_config(name, recipe) for name, recipe in RECIPES.items()]
