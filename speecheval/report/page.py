"""index.html: one file that needs no server and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jinja2

from speecheval.report.cells import Table
from speecheval.report.study import Study
from speecheval.report.wording import unit_pairs

if TYPE_CHECKING:
    from speecheval.report.plots import Plot

MOST_CHANGES, MOST_COMPARED = 200, 12


def page(
    study: Study | None,
    tables: Mapping[str, Table],
    plots: Sequence["Plot"],
    methods: str,
    explorer: Any,
) -> str:
    """Render the page. `tables` are keyed by their files' names, `warnings` or `not_run`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "pairs": unit_pairs}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template("index.html.j2").render(
        study=study, tables=tables, plots=plots, methods=methods, explorer=explorer,
        most_changes=MOST_CHANGES, most_compared=MOST_COMPARED,
    )  # fmt: skip
