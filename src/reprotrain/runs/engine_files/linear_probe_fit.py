"""linear_probe.json: how a linear probe's C was chosen, and how its last fit ended."""

from typing import ClassVar, Self

from reprotrain.base.arrays import Sketch
from reprotrain.base.documents import Document, StoredDocument
from reprotrain.runs.folder import RunFolder


class Trial(Document):
    """How one value of C did on the held-out examples."""

    c: float
    accuracy: float
    loss: float
    converged: bool


class LinearProbeFit(StoredDocument):
    """The content of linear_probe.json."""

    FILE: ClassVar[str] = "linear_probe.json"

    c: float
    # The training images that C was chosen on, and each value that was tried. None if it is stated.
    held_out_images: int
    trials: tuple[Trial, ...]
    # Of the fit on all training images.
    iterations: int
    converged: bool
    # For a replay: a few training images' features, and a sweep and a fit on fixed numbers.
    sample_features: Sketch
    stand_in_fit: Sketch

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        """The fit of a finished run."""
        return cls.load(run.path / cls.FILE)

    def __str__(self) -> str:
        how = f", chosen on {self.held_out_images:,} held-out training images" * bool(self.trials)
        ending = "converged" if self.converged else "was stopped"
        return f"C = {self.c:.3g}{how}; the fit {ending} after {self.iterations:,} iterations"
