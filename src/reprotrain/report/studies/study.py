"""A study: experiments that differ in named options, each compared with every other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.recipes.departures import as_typed
from reprotrain.recipes.metrics import REPORTED, stem_of
from reprotrain.recipes.nested import is_path, value_at
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.comparison import Comparison, compare_pairs, notes_on_marks
from reprotrain.report.studies.criterion import Criterion
from reprotrain.report.studies.welch import Finding

# A variant with longer values than this is named by its experiment.
_LONGEST_TITLE = 80


@dataclass(frozen=True)
class StudyVariant:
    """One experiment of a study, with its place there and its values of the varied options."""

    # From 1, in the study's order.
    number: int
    outcome: Outcome
    # As plain data, by the option's key.
    options: dict[str, Any]
    # Its runs by the study's metric, on their final weights.
    scored: Outcome

    @property
    def values(self) -> dict[int, float]:
        """The study's metric by seed. Empty unless every seed has it."""
        return self.scored.values if self.scored.sample else {}

    @property
    def marks(self) -> str:
        """What weakens its result, such as "leakage". Empty if nothing does."""
        return ", ".join(self.scored.run_marks)

    @property
    def name(self) -> str:
        """The name of its experiment."""
        return self.outcome.name

    @property
    def written_options(self) -> dict[str, str]:
        """The varied options' values as a recipe would write them."""
        return {key: as_typed(value) for key, value in self.options.items()}

    @property
    def title(self) -> str:
        """What a sentence calls it: `momentum=0.9, nesterov=true`, or else its name."""
        text = ", ".join(f"{key}={value}" for key, value in self.written_options.items())
        return text if 0 < len(text) <= _LONGEST_TITLE else self.name

    @property
    def mean(self) -> float | None:
        """The mean over its seeds, if it has a result."""
        return self.scored.mean

    @property
    def deviation(self) -> float | None:
        """The standard deviation over its seeds, if it has several."""
        return self.scored.deviation

    def is_repeated_by(self, other: Outcome) -> bool:
        """Whether another experiment has its values of the varied options."""
        own, theirs = (each.plan.settings() if each.plan else {} for each in (self.outcome, other))
        # A nested value is text until a plan types it, and is left out there if it is the default.
        wanted = {k: value_at(own, k) if is_path(k) else v for k, v in self.options.items()}
        return bool(own and wanted) and all(value_at(theirs, k) == v for k, v in wanted.items())


@dataclass(frozen=True, repr=False)
class Study:
    """Experiments that are compared with each other. `str()` gives the answer.

    Holm's correction is over every pair, since a reader looks at the best one, which is not known
    beforehand.
    """

    # The study's name.
    name: str
    # Its experiments in order. Each has a `name`, `options`, `mean`, `deviation` and `outcome`.
    variants: tuple[StudyVariant, ...]
    criterion: Criterion
    # The best variant on fresh seeds, once it has been picked.
    winner: Outcome | None = None

    @classmethod
    def of(
        cls,
        name: str,
        outcomes: list[Outcome],
        options: list[dict[str, Any]],
        criterion: Criterion | None = None,
    ) -> "Study":
        """The study of these outcomes, where `options` has each one's varied options."""
        criterion = criterion or Criterion.for_outcomes(outcomes)
        variants = (
            StudyVariant(number, outcome, varied, criterion.scored(outcome))
            for number, (outcome, varied) in enumerate(zip(outcomes, options, strict=True), 1)
        )
        return cls(name, tuple(variants), criterion)

    @property
    def keys(self) -> list[str]:
        """The varied options."""
        return list(self.variants[0].options)

    @property
    def pairs(self) -> int:
        """The number of comparisons that Holm's correction is over."""
        return len(self.variants) * (len(self.variants) - 1) // 2

    def variant(self, name: str) -> StudyVariant:
        """The variant that is the experiment `name`."""
        variants = {variant.name: variant for variant in self.variants}
        if name not in variants:
            raise InputError(unknown_name("variant", name, variants))
        return variants[name]

    def comparison(self, a: StudyVariant, b: StudyVariant | None = None) -> Comparison | None:
        """The variant `a` against `b`, or against the first. None if they cannot be compared."""
        return self._comparisons.get((a.number - 1, b.number - 1 if b else 0))

    @property
    def ranking(self) -> list[StudyVariant]:
        """The variants that have a result, the best mean first."""
        measured = (variant for variant in self.variants if variant.values)
        return sorted(
            measured, key=lambda variant: -self.criterion.metric.sign * (variant.mean or 0)
        )

    @property
    def marks(self) -> str:
        """What weakens any variant's result, such as "leakage". Empty if nothing does."""
        return ", ".join(dict.fromkeys(m for v in self.ranking for m in v.scored.run_marks))

    @property
    def answer(self) -> str:
        """One sentence on what the study has shown, with any marks."""
        finding = self._finding()
        return f"{finding.removesuffix('.')} ({self.marks})." if self.marks else finding

    def _finding(self) -> str:
        if not self._comparisons:
            return "There are no two results to compare."
        best, *others = self.ranking
        against = [(other, self.comparison(best, other)) for other in others]
        beaten = [other for other, found in against if found and found.reading is Finding.BETTER]
        readings = {comparison.reading for comparison in self._comparisons.values()}
        if not any(found for _, found in against):
            return "Not all variants can be compared with each other."
        if readings == {Finding.UNCHANGED} and len(self._comparisons) == 2 * self.pairs:
            varied = " and ".join(self.keys) or "the experiment"
            return f"Varying {varied} changed nothing: the variants match seed for seed."
        if len(beaten) == len(self.variants) - 1:
            rest = beaten[0].title if len(beaten) == 1 else "every other variant"
            return f"{best.title} is better than {rest}."
        if beaten:
            rest = f"{len(beaten)} of the {len(self.variants) - 1} other variants"
            rest = beaten[0].title if len(beaten) == 1 else rest
            return f"{best.title} has the best mean, and is better than {rest}."
        if readings == {Finding.EQUIVALENT} and len(self._comparisons) == 2 * self.pairs:
            margin = self.criterion.format(self.criterion.margin or 0)
            return f"The variants are equivalent: no two differ by more than {margin}."
        if best.mean == others[0].mean:
            return "No variant stands out, since the best means are equal."
        return f"{best.title} has the best mean, but is not shown to be better than any other."

    @property
    def test_result(self) -> str | None:
        """For a study on a held-out split, a sentence on its winner's score on the test set."""
        if not (winner := self.winner):
            if not (self.criterion.is_held_out and self.ranking):
                return None
            return (
                f"These figures are of the {self.criterion.split}. `reprotrain pick {self.name}` "
                "runs the best again on fresh seeds, for the test set."
            )
        metric = f"{REPORTED}_{stem_of(self.criterion.metric.name)}"
        is_measured = all(metric in score.metrics for score in winner.scores.values())
        winner = winner.for_metric(metric if is_measured else winner.metric)
        if winner.mean is None:
            return f"The winner, {winner.name}, has no result. {winner.judgement.reason}"
        alike = [variant for variant in self.variants if variant.is_repeated_by(winner)]
        title = alike[0].title if len(alike) == 1 else winner.name
        seeds, marks = ", ".join(map(str, winner.seeds)), ", ".join(winner.run_marks)
        sentences = [
            f"On the {winner.split}, the winner {title} scores {winner.metric} "
            f"{winner.format(winner.mean)}{marks and f' ({marks})'}, with the fresh "
            f"seeds {seeds}.",
            *([f"The interval is {winner.interval_text}."] if winner.interval else []),
            *winner.run_notes,
            f"It was picked on the {self.criterion.split}, which the other figures are of.",
        ]
        return " ".join(sentences)

    @property
    def remarks(self) -> list[str]:
        """Sentences on the closest call, the marks and the variants that could not be compared."""
        remarks, ranking = [], self.ranking
        if ranking[1:] and (closest := self.comparison(ranking[0], ranking[1])):
            if closest.reading is not Finding.BETTER:
                verb = "" if closest.reading is Finding.UNCHANGED else "is "
                remarks.append(
                    f"{ranking[0].title} against {ranking[1].title} {verb}{closest.reading}. "
                    f"{closest.reason}"
                )
            elif self.variants[0] not in ranking[:2]:  # The rows are against the first alone.
                gain = self.criterion.format(closest.difference, "+")
                remarks.append(f"{ranking[0].title} against {ranking[1].title} is better: {gain}.")
            remarks += closest.design_notes
        remarks += notes_on_marks([variant.scored for variant in ranking])
        for variant in self.variants:
            first = ranking[0] if ranking else variant
            if obstacle := self.criterion.obstacle(variant.scored, first.scored):
                remarks.append(f"{obstacle}.")
        return remarks

    def __str__(self) -> str:
        number, measure = self.criterion.format, self.criterion.metric.name
        remarks = filter(None, [self.test_result, *self.remarks])
        lines = [f"{self.name}: {self.answer}", *(f"  {remark}" for remark in remarks)]
        for variant in (variant for variant in self.variants if variant.values):
            line = f"  {variant.title}: {measure} {variant.scored.mean_text(number)}"
            line += f" ({variant.marks})" if variant.marks else ""
            if found := self.comparison(variant):
                line += f"; {number(found.difference, '+')} against the first, {found.reading}"
            lines.append(line)
        if self.ranking:
            criterion = self.criterion
            lines.append(f"  On the {criterion.split}, where {criterion.metric.better} is better.")
            lines[-1] += f" {criterion.margin_note}" if criterion.is_margin_stated else ""
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Study {self.name} of {len(self.variants)} variants>"

    @cached_property
    def _comparisons(self) -> dict[tuple[int, int], Comparison]:
        return compare_pairs([variant.scored for variant in self.variants], self.criterion)
