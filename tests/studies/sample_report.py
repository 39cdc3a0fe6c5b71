"""A made-up report with all that could overflow a page or be taken for markup."""

from dataclasses import replace

from reprotrain.report.render import write_report
from reprotrain.report.studies.study import Study
from tests.studies.made_up import made_up

HOSTILE = "=<script>a|b</script>$x^{$ 100% _c_ #1 & \\input{x} ~[*]--"
STEPS = [{"pad": {"pixels": 4}}, "mirror", {"my_package.augmentations:cutout": {"size": 16}}]
RESULTS = [[85.6, 85.95, 86.65], [88.1, 88.4, 88.9], [85.9, 86.4, 87.1]]


def sample_study(name, options):
    outcomes = [made_up(f"{name}-no{n}", v, label_smoothing=n / 10) for n, v in enumerate(RESULTS)]
    return Study.of(name, outcomes, options)


def with_classes(outcome, names):
    """`outcome` with a confusion matrix, in which only the first class is always right."""
    cells = [[c, guess, 9 - 8 * (guess != c)] for c in range(len(names)) for guess in {c, 0}]
    runs = []
    for run in outcome.runs:
        *earlier, last = run.scores.rows
        last = last.model_copy(update={"details": {"classes": names, "confusion": cells}})
        runs.append(replace(run, scores=run.scores.model_copy(update={"rows": (*earlier, last)})))
    return replace(outcome, runs=tuple(runs))


def write_sample_report(folder):
    """Write a report of three studies, and of a long name with many classes."""
    many = {key * 9: 0.00025 for key in ("rate", "decay", "drop", "warm")}
    studies = [
        sample_study("plain", [{"label_smoothing": value} for value in (0.0, 0.1, 0.2)]),
        sample_study(
            "odd",
            [{"steps": v, "model": HOSTILE[:n]} for n, v in [(99, STEPS), (9, []), (1, None)]],
        ),
        sample_study("wide" * 20, [many | {"epochs": n} for n in range(3)]),
    ]
    classes = [HOSTILE, *(f"a_long_name_of_a_class_{n}" * 2 for n in range(24))]
    outcomes = [with_classes(made_up("long" * 25, RESULTS[0]), classes)]
    outcomes += [variant.outcome for study in studies for variant in study.variants]
    return write_report(outcomes, folder, studies=studies, commit="0123456789ab")
