"""Bringing a stored comparison up to the current schema as it is read. The file itself is left as it is."""

from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.comparison.findings import SCHEMA_VERSION, Findings


def migrated(fields: dict[str, Any]) -> Findings:
    """The findings in this JSON object, whichever release wrote it. What schema 1 did not measure stays empty."""
    version = fields.get("schema_version")
    if type(version) is not int or not 1 <= version <= SCHEMA_VERSION:
        raise BenchError(
            f"its schema_version is {version!r}, and this release reads 1 to {SCHEMA_VERSION}. "
            "If a later release wrote it, upgrade rca_fab_bench."
        )
    found, replace = msgspec.convert(fields, Findings), msgspec.structs.replace
    if version > 1:
        return found
    return replace(
        found,
        schema_version=SCHEMA_VERSION,
        sites=sorted(found.sites, key=lambda site: -site.records),
        methods=[replace(each, features=found.protocol.features) for each in found.methods],
        private=[replace(each, features=found.protocol.private_features) for each in found.private],
    )
