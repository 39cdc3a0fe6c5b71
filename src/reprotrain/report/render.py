"""The report's files, rendered from the templates beside this module."""

import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import jinja2

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.recipes.schema.fields import Effect
from reprotrain.report import plots, tables
from reprotrain.report.outcome import Outcome
from reprotrain.report.trends import Trends, series


class _Verbatim(str):
    """Text inside a link or a code span, where Markdown has no escapes."""


def _markdown_text(value: object) -> str:
    if isinstance(value, _Verbatim):
        return re.sub(r"[`|()\n]", "", value)
    # An underscore inside a word is not emphasis, and names are full of them.
    return re.sub(r"([\\`*\[\]<>|&~]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))


def render(name: str, **content: object) -> str:
    """The text of the template `name` with `content` filled in, escaped for HTML or Markdown."""
    html = name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reprotrain.report"),
        autoescape=html,
        finalize=None if html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "verbatim": _Verbatim,
        "points": "{:.2f}".format,
        "whole": "{:,.0f}".format,
        "duration": lambda seconds: timedelta(seconds=round(seconds)),
    }
    environment.globals |= {"plots": plots, "tables": tables, "series": series, "Effect": Effect}
    template = environment.get_template(f"{name}.jinja")
    return template.render(content)


def write_report(
    outcomes: Sequence[Outcome],
    folder: Path,
    past_runs: Trends | None = None,
    benchmarks: Trends | None = None,
) -> Path:
    """Write the report's pages, tables and curves into `folder`, and return the HTML page."""
    content = {"outcomes": outcomes, "past_runs": past_runs or {}, "benchmarks": benchmarks or {}}
    files = {name: render(name, **content) for name in ("report.html", "report.md")}
    files["summary.csv"] = tables.summary_csv(outcomes)
    files["metrics.json"] = tables.metrics_json(outcomes)
    with replacing_folder(folder / "plots") as curves:
        for kind in ("loss", "accuracy"):
            (curves / kind).mkdir()
        for outcome in (outcome for outcome in outcomes if outcome.runs):
            if not (training := tables.training_curves(outcome)).empty:
                loss = tables.mean_curve(training, "loss_batch")
                write_file(curves / "loss" / f"{outcome.name}.csv", loss)
            if outcome.scores:
                accuracy = tables.mean_curve(tables.validation_curves(outcome), outcome.metric)
                write_file(curves / "accuracy" / f"{outcome.name}.csv", accuracy)
    for name, text in files.items():
        write_file(folder / name, text)
    return folder / "report.html"
