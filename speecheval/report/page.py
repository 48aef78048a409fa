"""Render index.html, a single file that needs no server and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jinja2

from speecheval.compare.wording import unit_pairs
from speecheval.report.cells import Table
from speecheval.report.study import Study

if TYPE_CHECKING:
    from speecheval.report.plots import Plot

# The section "What changed" shows at most this many runs on a test set, and changes in a run.
_MOST_COMPARED = 12
_MOST_CHANGES = 200


def page(
    study: Study | None,
    tables: Mapping[str, Table],
    *,
    plots: Sequence["Plot"],
    methods: str,
    explorer: Sequence[Mapping[str, Any]],
) -> str:
    """Render the page. The keys of `tables` are their files' names, `warnings` and `not_run`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("speecheval.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "pairs": unit_pairs}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template("index.html.j2").render(
        study=study,
        tables=tables,
        plots=plots,
        methods=methods,
        explorer=explorer,
        most_changes=_MOST_CHANGES,
        most_compared=_MOST_COMPARED,
    )
