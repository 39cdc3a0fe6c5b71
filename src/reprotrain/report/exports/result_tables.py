"""Tables of means and standard deviations, as Markdown, LaTeX and CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reprotrain.base.formatting import csv_text
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.study import Study, StudyVariant
from reprotrain.report.studies.yardstick import Yardstick, seed_values
from reprotrain.report.tables import csv_cell

_DIGITS = 4
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
}


def markdown_text(value: object) -> str:
    """A value as one line that Markdown shows as it is."""
    # An underscore inside a word is not emphasis, and names are full of them.
    return re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))


def latex_text(value: object) -> str:
    """A value as one line that LaTeX prints as it is."""
    escaped = "".join(_LATEX.get(character, character) for character in str(value))
    return re.sub(r"-(?=-)", "-{}", " ".join(escaped.split()))  # Two would become a dash.


@dataclass(frozen=True)
class ResultTable:
    """A table for readers, and the numbers behind it for programs."""

    header: list[str]
    rows: list[list[str]]
    # For each column, "l" or "r".
    alignment: str
    caption: str
    # A row of the CSV file for each of `rows`.
    records: list[dict[str, Any]]

    @property
    def markdown(self) -> str:
        """The table and its caption, in GitHub's Markdown."""
        lines = [" | ".join(map(markdown_text, row)) for row in (self.header, *self.rows)]
        lines.insert(1, " | ".join("---" if side == "l" else "--:" for side in self.alignment))
        return "".join(f"| {line} |\n" for line in lines) + f"\n{markdown_text(self.caption)}\n"

    @property
    def latex(self) -> str:
        """A `tabular` for the package booktabs, after its caption as a comment."""
        header, *rows = (
            " & ".join(map(self._latex_cell, row, self.alignment)) + r" \\"
            for row in (self.header, *self.rows)
        )
        lines = [f"% {latex_text(self.caption)}", rf"\begin{{tabular}}{{{self.alignment}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def files(self) -> dict[str, str]:
        """The table's text in each format, by the file's suffix."""
        return {".md": self.markdown, ".tex": self.latex, ".csv": csv_text(self.records)}

    @staticmethod
    def _latex_cell(text: str, side: str) -> str:
        escaped = latex_text(text)
        return re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped) if side == "r" else escaped


def study_table(study: Study) -> ResultTable:
    """A study's variants: what differs, the mean and deviation, and each against the first."""
    yardstick, rows, records = study.yardstick, [], []
    for variant in study.variants:
        found = study.comparison(variant)
        interval = found.interval if found else None
        bounds = [yardstick.format(bound, "+") for bound in interval or ()]
        wins = found.win_probability if found else None
        rows.append(
            [
                *(variant.written_options.values() or [variant.name]),
                _mean_and_deviation(variant, yardstick),
                str(len(variant.values)),
                yardstick.format(found.difference, "+") if found else "",
                " to ".join(bounds),
                "" if wins is None else f"{wins:.2f}",
                str(found.reading) if found else "reference" if variant.number == 1 else "",
            ]
        )
        figures = {
            "difference": found.difference if found else None,
            "lower": interval and interval[0],
            "upper": interval and interval[1],
            "win_probability": wins,
        }
        records.append(
            {"experiment": variant.name}
            | {key: csv_cell(value) for key, value in variant.options.items()}
            | _summary(variant, yardstick)
            | _rounded(figures)
            | {"p_value": found and found.decision.p_value, "reading": rows[-1][-1]}
        )
    keys = study.keys or ["Experiment"]
    header = [*keys, yardstick.metric, "Seeds", "Difference", "95% interval", "P(wins)", "Reading"]
    return ResultTable(header, rows, "l" * len(keys) + "rrrrrl", _caption(study), records)


def _caption(study: Study) -> str:
    """Sentences that say what a study's figures are, and what they were measured on."""
    yardstick = study.yardstick
    size = f" of {yardstick.examples:,} examples" if yardstick.examples else ""
    sentences = [
        f"Mean ± standard deviation over seeds of {yardstick.metric} on the {yardstick.split}"
        f"{size}; {'lower' if yardstick.lower_is_better else 'higher'} is better.",
        "Differences are from the first variant, with Welch's interval, and P(wins) is the share "
        "of pairs of runs in which a variant beats the first.",
    ]
    if study.pairs > 1:
        sentences.append(f"Readings take Holm's correction over all {study.pairs} pairs.")
    if yardstick.margin:
        sentences.append(f"Equivalent means within ±{yardstick.format(yardstick.margin)}.")
    if any(variant.outcome.shares_start for variant in study.variants):
        sentences.append("Seeds start from the same trained weights, whose own noise is left out.")
    return " ".join(sentences)


def experiments_table(outcomes: Sequence[Outcome]) -> ResultTable:
    """Every experiment's mean and deviation, beside its claim and its verdict."""
    rows, records = [], []
    for number, outcome in enumerate(outcomes, 1):
        yardstick, claim = Yardstick.for_outcomes([outcome]), outcome.claim
        variant = StudyVariant(number, outcome, {}, seed_values(outcome, yardstick.metric))
        measured = [_mean_and_deviation(variant, yardstick), str(len(variant.values))]
        judged = {"claim": claim.target if claim else "", "verdict": outcome.verdict_text}
        rows.append([outcome.name, yardstick.metric, *measured, *judged.values()])
        records.append({"experiment": outcome.name} | _summary(variant, yardstick) | judged)
    header = ["Experiment", "Metric", "Measured", "Seeds", "Claim", "Verdict"]
    caption = "Mean ± standard deviation over seeds, on each experiment's test set."
    if any(outcome.split != "test set" for outcome in outcomes):
        caption += " A metric that begins with held_out is of a split of the training set."
    return ResultTable(header, rows, "llrrrl", caption, records)


def _mean_and_deviation(variant: StudyVariant, yardstick: Yardstick) -> str:
    known = (value for value in (variant.mean, variant.deviation) if value is not None)
    return " ± ".join(map(yardstick.format, known)) or "no result"


def _summary(variant: StudyVariant, yardstick: Yardstick) -> dict[str, Any]:
    figures = _rounded({"mean": variant.mean, "deviation": variant.deviation})
    measure = {"metric": yardstick.metric, "split": yardstick.split}
    return measure | figures | {"seeds": len(variant.values)}


def _rounded(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: value and round(value, _DIGITS) for name, value in figures.items()}
