"""What the built-in trainer adds to the report: pictured mistakes, the pipeline and the model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from reprotrain.base.errors import InputError
from reprotrain.base.formatting import printable
from reprotrain.data.contact_sheet import as_stored, thumbnail_url
from reprotrain.data.store.reader import Store
from reprotrain.recipes.plan import Plan
from reprotrain.report import plots
from reprotrain.report.outcome import Outcome
from reprotrain.report.render import render
from reprotrain.runs.engine_files.linear_probe_fit import LinearProbeFit
from reprotrain.runs.run_json import TimedStep


class Mistake(NamedTuple):
    """An image that got the wrong class. `name` is its path, or its number in the split."""

    name: str
    picture_url: str
    label: str
    prediction: str
    probability: float


def report_sections(outcome: Outcome) -> str:
    """The sections of a finished experiment that only this trainer has, as HTML."""
    layout, run = outcome.records.layouts[0], outcome.runs[0].folder
    is_pipelined = layout.executor == "pipeline" and len(layout.shards) > 1
    steps = run.timeline() if is_pipelined else []
    return render(
        "sections.html",
        __package__,
        o=outcome,
        layout=layout,
        fit=LinearProbeFit.of(run) if (run.path / LinearProbeFit.FILE).is_file() else None,
        mistakes=_pictured_mistakes(outcome),
        timeline=_timeline_plot(steps) if steps else None,
        shares=time_shares(steps) if steps else None,
    )


def _pictured_mistakes(outcome: Outcome) -> list[Mistake]:
    """The mistakes that validation kept for the first seed; none if the data is not at hand."""
    details = next((score.details for score in outcome.scores.values()), {})
    if not (details.get("mistakes") and isinstance(outcome.plan, Plan) and outcome.data_folder):
        return []
    with suppress(InputError):
        store, split = Store(outcome.data_folder), details["split"]
        if store.manifest.summary.holds(outcome.plan.data):
            # A model may have more logits than classes.
            paths, classes = store.paths(split), dict(enumerate(details["classes"]))
            pictures = as_stored(store, split, np.array([row[0] for row in details["mistakes"]]))
            return [
                Mistake(
                    printable(paths[index]) if paths else f"image {index}",
                    thumbnail_url(picture),
                    classes[label],
                    classes.get(guess, "no class"),
                    probability,
                )
                for picture, (index, label, guess, probability) in zip(
                    pictures, details["mistakes"], strict=True
                )
            ]
    return []


def time_shares(steps: Sequence[TimedStep]) -> pd.DataFrame:
    """For each shard, the percentages of an update spent forward, backward and idle."""
    frame = pd.DataFrame(steps)
    frame["share"] = 100 * (frame["end"] - frame["start"]) / frame["end"].max()
    frame["direction"] = frame["forward"].map({True: "forward", False: "backward"})
    shares = frame.pivot_table(index="shard", columns="direction", values="share", aggfunc="sum")
    return shares.assign(idle=100 - shares.sum(axis=1))


@plots.styled
def _timeline_plot(steps: Sequence[TimedStep]) -> str:
    """A chart of when each shard ran forward, ran backward and was idle during one update."""
    shards = range(max(step.shard for step in steps) + 1)
    figure, axes = plots.new_figure((plots.WIDTH, 1.05 + 0.38 * len(shards)), "milliseconds", "")
    colours = {True: plots.BLUE, False: plots.ORANGE}
    length = 1000 * max(step.end for step in steps)
    for shard in shards:
        shard_steps = [step for step in steps if step.shard == shard]
        row = (shard - 0.36, 0.72)
        axes.broken_barh([(0, length)], row, facecolors=plots.GRID)
        axes.broken_barh(
            [(1000 * step.start, 1000 * (step.end - step.start)) for step in shard_steps],
            row,
            facecolors=[colours[step.forward] for step in shard_steps],
            edgecolor="white",
            linewidth=0.4 if len(shard_steps) <= 128 else 0,
        )
    axes.grid(visible=False)
    axes.set(xlim=(0, length), ylim=(len(shards) - 0.5, -0.5))
    axes.set_yticks(shards, [f"shard {shard}" for shard in shards])
    keys = {"forward": plots.BLUE, "backward": plots.ORANGE, "idle": plots.GRID}
    patches = [Patch(color=colour, label=label) for label, colour in keys.items()]
    figure.legend(handles=patches, loc="outside upper right", ncols=len(keys))
    return plots.data_url(figure)
