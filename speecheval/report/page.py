"""index.html: one file that needs no server and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2

from speecheval.report.study import Study
from speecheval.report.table import Table
from speecheval.report.wording import unit_pairs

if TYPE_CHECKING:
    from speecheval.report.plots import Plot

MOST_CHANGES = 200


def page(
    study: Study | None, tables: Mapping[str, Table], plots: Sequence["Plot"], methods: str
) -> str:
    """`tables` are keyed by `runs`, `bench` and `not_run`, and any of them may be missing."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "pairs": unit_pairs}
    source = files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        study=study, tables=tables, plots=plots, methods=methods, most_changes=MOST_CHANGES
    )
