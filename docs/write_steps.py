"""Prints docs/steps.md."""

import inspect

from reprotrain.data.augment.steps.registry import (
    OFFERED_TO_STEPS,
    RANDOM_INPUTS,
    STEPS,
    takes_batches,
)
from reprotrain.recipes.departures import as_written

_INTRODUCTION = """\
# Input steps

`make docs` writes this page from the steps' code. [Recipes](recipes.md#the-input) shows how
they are listed, and [plug-ins](own.md#plug-ins) how to add your own.

- A step's first argument needs no name: `pad: 4` is `pad: {pixels: 4}`. A number may be a fraction.
- A size or a number of pixels is one number, or `[rows, columns]`. A `value` is one number, or one
  for each channel. A range, such as `factors`, `area` or `zoom`, is `[low, high]`.
- `mode` says what lies beyond the edge, by NumPy's names: `constant`, `reflect` (without the edge
  pixel), `symmetric` (with it), `edge` or `wrap`. Keras's `nearest` is `edge`, and its `reflect` is
  `symmetric`.
- `method` is `bilinear`, `bicubic`, `nearest`, `area` or `lanczos3`. `direction` is `horizontal` or
  `vertical`. `place` is `centre`, `top_left`, `top_right`, `bottom_left` or `bottom_right`.
- `colour_jitter`, `rand_augment` and `trivial_augment` need pixels from 0 to 255, and keep them so.
  No other step clips.
- These take one image at a time, and the others whole batches: SINGLY.
"""


def steps_page() -> str:
    """The manual's page of steps, in Markdown."""
    rows: dict[bool, list[str]] = {False: [], True: []}
    for name, step in STEPS.items():
        parameters = inspect.signature(step).parameters
        arguments = ", ".join(
            f"`{p.name}`" + ("" if p.default is p.empty else f" = {as_written(p.default)}")
            for p in parameters.values()
            if p.name not in OFFERED_TO_STEPS
        )
        summary = (step.__doc__ or "").partition("\n")[0]
        is_random = bool(parameters.keys() & set(RANDOM_INPUTS))
        rows[is_random].append(f"| `{name}` | {arguments} | {summary} |")
    head = ["| Step | Arguments | What it does |", "|---|---|---|"]
    fixed = ["## Steps for training and validation\n", *head, *rows[False]]
    singly = ", ".join(f"`{name}`" for name in STEPS if not takes_batches(name))
    drawing = ["\n## Random steps, for training\n", *head, *rows[True]]
    return "\n".join([_INTRODUCTION.replace("SINGLY", singly), *fixed, *drawing])


if __name__ == "__main__":
    print(steps_page())
