"""Generated clips of one shape in motion. A single frame cannot show which way it goes."""

import io
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

from reprotrain.data.video_files import write_mp4
from reprotrain.data.video_sources import Clip
from reprotrain.randomness import random_uniforms

_SIDE, _FRAMES = 48, 8
_TRAVEL = 14  # Pixels from the first frame to the last.
_COLOURS = ("red", "lime", "blue", "yellow", "cyan", "magenta", "white", "orange")
_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_THIN = 0.3
_QUARTER = [(_THIN, -1), (_THIN, -_THIN), (1, -_THIN)]
_OUTLINES = {
    "square": [(-1, -1), (1, -1), (1, 1), (-1, 1)],
    "triangle": [(0, -1), (1, 1), (-1, 1)],
    "bar": [(-1, -_THIN), (1, -_THIN), (1, _THIN), (-1, _THIN)],
    "cross": [
        (point.real, point.imag)
        for turn in range(4)
        for point in (complex(*p) * 1j**turn for p in _QUARTER)
    ],
}
KINDS = list(product(_COLOURS, _OUTLINES, _DIRECTIONS))


def moving_shapes(split: str, count: int) -> list[Clip]:
    """Every caption in turn. Size and place are drawn anew for each clip of each split."""
    clips = []
    for number, (size, *place, _) in enumerate(random_uniforms(0, f"shapes/{split}", 0, count)):
        colour, shape, direction = KINDS[number % len(KINDS)]
        radius = 8 + 2 * size
        margin = radius + _TRAVEL / 2
        middle = margin + np.array(place) * (_SIDE - 2 * margin)
        frames = []
        for time in np.linspace(-0.5, 0.5, _FRAMES):
            centre = middle + time * _TRAVEL * np.array(_DIRECTIONS[direction])
            corners = centre + radius * np.array(_OUTLINES[shape])
            image = Image.new("RGB", (_SIDE, _SIDE))
            ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=colour)
            frames.append(np.asarray(image))
        write_mp4(file := io.BytesIO(), frames, _SIDE)
        caption = f"a {colour} {shape} moves {direction}"
        clips.append(Clip(f"generated {split} clip {number}", file.getvalue(), [caption]))
    return clips
