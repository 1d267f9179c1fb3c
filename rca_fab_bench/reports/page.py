"""Self-contained HTML pages from the templates beside this file. Every value is escaped unless it is Markup."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from rca_fab_bench import __version__
from rca_fab_bench.reports import wording

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **context: object) -> str:
    """Fill in a template. Pages extend `base.html`, and may use `wording` and `version`."""
    return _environment().get_template(template).render(context)


@functools.cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(wording=wording, version=__version__)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment
