"""The model card: a manifest in words."""

import re
from pathlib import Path

import jinja2

from rca_fab_bench.models.manifest import Manifest


def model_card(manifest: Manifest) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"code": _code, "percent": lambda share: "" if share is None else f"{share:.1%}"}
    template = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text("utf-8"))
    return template.render(model=manifest, about=manifest.about, privacy=manifest.about.privacy)


def _code(name: str) -> str:
    """A user's name for something as a code span, in which no Markdown or HTML takes effect."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    space = " " if "`" in name else ""
    return f"{fence}{space}{' '.join(name.split())}{space}{fence}"
