"""`Run`: a run's folder as Python sees it, with its curves, its verdict and its trained model."""

import html
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reprotrain.api.exporting import WRITERS
from reprotrain.api.lone_run import lone_outcome
from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.project_root import project_root, rooted_at
from reprotrain.data.given_images import Images, encoded_images, stored_images
from reprotrain.data.store.reader import Store
from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.user_functions import user_functions
from reprotrain.report.claims import read_claims
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.report.reproductions.entry_checks import VERDICT
from reprotrain.report.reproductions.evidence import recorded_outcome
from reprotrain.report.verdict import Verdict
from reprotrain.runs.engine_files.checkpoints import read_any_weights, read_details
from reprotrain.runs.engine_files.freshness import require_same_user_code
from reprotrain.runs.folder import WEIGHTS_SUFFIX, RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import CHOSEN, FINAL, VALIDATION_CSV, VALIDATION_JSON, Scores
from reprotrain.trainers.builtin.child_process import call_in_child_process
from reprotrain.trainers.builtin.pages.model_card import model_card
from reprotrain.user_code.observer import observing
from reprotrain.user_code.pickled import using_function

if TYPE_CHECKING:
    import keras

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_IMAGES_AT_ONCE = 16


class Run:
    """One plan trained with one seed. `train`, `load_run` and `Project.runs` return these.

    It reads its folder at each use, so it also follows a run that is still training. Wherever a
    method takes `weights`, that is "final", a name from the first column of `validation`, or
    "best_held_out_acc" or "best_held_out_loss".

    Example:
        >>> run = reprotrain.train("fashion_resnet8", seed=1)
        >>> run.training.plot(x="epoch", y="loss_avg")
        >>> print(run.outcome)
        >>> run.predict(["shoe.png", "coat.png"])
    """

    def __init__(
        self,
        folder: PathLike,
        validation_folder: Path | None = None,
        judge: Callable[[], Outcome] | None = None,
        *,
        home: Path | None = None,
        function_hash: str | None = None,
        temporary: TemporaryDirectory[str] | None = None,
    ) -> None:
        """Open the run in `folder`.

        Args:
            folder: The run's folder.
            validation_folder: Where its validation files are, if a project keeps them apart.
            judge: What returns its outcome, if it is judged together with other seeds.
            home: The folder that has its recipes and its own model; by default the current one.
            function_hash: The hash of its model function, if that was defined in place.
            temporary: A temporary folder around `folder`, which is to last as long as this object.
        """
        self.path = Path(folder).expanduser().absolute()
        self._folder = RunFolder(self.path)
        self.function_hash = function_hash or getattr(self._folder.plan(), "model_hash", None)
        self.validation_folder, self._judge = validation_folder or self.path, judge
        self._home, self._temporary = home or project_root(), temporary
        # The latest classifier, under its weights' file and the time when that was written.
        self._classifiers: dict[tuple[Path, int], Any] = {}

    @property
    def plan(self) -> Plan:
        """What was trained: every option, the data's summary, the counts and the departures."""
        plan = self._folder.plan_as(Plan)  # The file's plan is that of every seed.
        seeded = plan.options.model_copy(update={"seed": self.seed})
        return plan.model_copy(update={"options": seeded})

    @property
    def record(self) -> RunRecord:
        """How it was trained: the content of run.json, with layout, provenance and checksums."""
        return self._folder.record()

    @property
    def seed(self) -> int:
        """The seed of the initial weights, the data order, augmentation and dropout."""
        return self.record.seed

    @property
    def finished(self) -> bool:
        """Whether all of the plan's updates have run."""
        return self.record.finished

    @property
    def training(self) -> pd.DataFrame:
        """The rows of training.csv: `iteration`, `epoch`, `lr`, `loss_batch` and so on."""
        return _table(self._folder.training_csv)

    @property
    def validation(self) -> pd.DataFrame:
        """The rows of validation.csv, one for each checkpoint and average; none before then."""
        return _table(self.validation_folder / VALIDATION_CSV)

    @property
    def outcome(self) -> Outcome:
        """The result beside its claim. `str()` gives the verdict with its interval and reason."""
        if self._judge:
            return self._judge()
        with self.at_home():
            if (self.path.parent / VERDICT).is_file():
                return recorded_outcome(self.path.parent, read_claims())
            return lone_outcome(self._folder, read_claims(), self.validation_folder)

    @property
    def verdict(self) -> Verdict:
        """The verdict alone, which compares equal to its text, such as "reproduced"."""
        return self.outcome.verdict

    def weights(self, weights: str = FINAL) -> Arrays:
        """Return the trained weights as NumPy arrays, by name."""
        with self.at_home():  # They may refer to a model's folder by a path from there.
            return read_any_weights(self._weights_file(weights))

    def predict(self, images: Images, weights: str = FINAL) -> pd.DataFrame:
        """Return each image's likeliest `class` and its `probability`, indexed by file or position.

        `images` is an image file or folder, several of them, or a uint8 array of shape (N, H, W)
        or (N, H, W, C). They are preprocessed as validation images were.
        """
        table = self.probabilities(images, weights)
        return pd.DataFrame({"class": table.idxmax(axis=1), "probability": table.max(axis=1)})

    def probabilities(self, images: Images, weights: str = FINAL) -> pd.DataFrame:
        """Return a row for each image, as in `predict`, with a column for each class."""
        return self._classified(*encoded_images(images, self.pixel_range(weights)), weights)

    def classes(self, weights: str = FINAL) -> tuple[str, ...]:
        """Return the names of the classes that it learnt, in the order of its logits."""
        return tuple(read_details(self._weights_file(weights)).get("classes", ()))

    def pixel_range(self, weights: str = FINAL) -> tuple[float, float] | None:
        """Return the values that were black and white in its images, if they had over 8 bits."""
        stored = read_details(self._weights_file(weights)).get("pixel_range")
        return (stored[0], stored[1]) if stored else None

    def stored_probabilities(self, store: Store, split: str, weights: str = FINAL) -> pd.DataFrame:
        """Return what `probabilities` does, for a split of prepared images."""
        return self._classified(*stored_images(store, split), weights)

    def _classified(
        self, index: pd.Index, encoders: list[Callable[[], bytes]], weights: str
    ) -> pd.DataFrame:
        self._require_same_code()
        name, contents = self._saved_name(weights), (encode() for encode in encoders)
        path = self._weights_file(weights)
        if self._needs_its_folder():
            names, rows = self._run(partial(_load_and_classify, self._folder, name, [*contents]))
            return pd.DataFrame(rows, index, names)
        from reprotrain.engine.serving import load_classifier

        with self.running_code():
            key = path, path.stat().st_mtime_ns if path.exists() else 0
            if key not in self._classifiers:
                self._classifiers = {key: load_classifier(self._folder, name)}
            names, rows = _classify(self._classifiers[key], contents)
        return pd.DataFrame(rows, index, names)

    def preprocess(self, images: Images) -> NDArray[np.float32]:
        """Return images, given as for `predict`, as the model gets them in validation.

        Of several test-time views, each image has its first.
        """
        _, encoders = encoded_images(images, self.pixel_range(FINAL) if self.finished else None)
        from reprotrain.engine.serving import preprocess_images

        return self._run(partial(preprocess_images, self._folder, [e() for e in encoders]))

    def export(self, folder: PathLike, weights: str = FINAL, format: str = "saved_model") -> Path:
        """Write the classifier with its preprocessing and a model card, and return its path.

        A "saved_model" takes image files' bytes and needs only TensorFlow. `folder` must be new or
        empty, or hold an earlier export and nothing else. For "onnx", `folder` names one file,
        which takes uint8 images. It is written only if ONNX Runtime agrees with `probabilities`.
        """
        if format not in WRITERS:
            raise InputError(unknown_name("format", format, WRITERS))
        self._require_same_code()
        self._weights_file(weights)
        if (kind := self.plan.data.kind) is not DataKind.IMAGES:
            raise InputError(f"{self.path} learnt from {kind}; this is for image classifiers")
        destination = Path(folder).expanduser().absolute()
        card = partial(self._card, weights, format)
        WRITERS[format](destination, self._folder, self._saved_name(weights), card, self._run)
        return destination

    def _card(self, weights: str, format: str) -> str:
        classes, plan = self.classes(weights), self.plan
        scored = finished_run(plan, self._folder, self.validation_folder)
        return model_card(self.outcome, plan, self.record, scored, weights, classes, format)

    def keras_model(self, weights: str = FINAL) -> "keras.Model":
        """Return the Keras model that your own function makes, with the trained weights.

        It takes what `preprocess` returns, and gives logits unless it ends in a softmax or sigmoid.
        """
        self._require_same_code()
        plan, arrays = self.plan, self.weights(weights)
        from reprotrain.models.keras.own import keras_model
        from reprotrain.tasks.registry import as_model_input, task_for

        with self.running_code():
            data = as_model_input(plan.options, plan.data, task_for(plan.options, plan.data))
            return keras_model(plan.options, data, arrays)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        plan, record, outcome = self._folder.plan(), self.record, self.outcome
        time = f"{record.training_seconds:,.0f} s" if record.finished else "not finished"
        facts, training = {"Verdict": str(outcome)}, f"seed {record.seed}, {time}"
        if isinstance(plan, Plan):
            facts |= {
                "Model": f"{plan.model_label}, {plan.parameters:,} parameters",
                "Data": f"{plan.data.name}, {plan.data.train_samples:,} {plan.data.sample_name}",
                "Training": f"{plan.counts.iterations:,} updates, {training}",
            }
        else:
            facts |= {"Command": plan.label, "Training": training}
        facts["Folder"] = str(self.path)
        cell = 'style="text-align: left"'
        rows = (
            f"<tr><th {cell}>{k}</th><td {cell}>{html.escape(v)}</td></tr>"
            for k, v in facts.items()
        )
        scores = self.validation.filter(["name", "epoch", outcome.metric]).tail()
        return (
            f"<table>{''.join(rows)}</table>{'' if scores.empty else scores.to_html(index=False)}"
        )

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """A block in which the run's recipes and own model are found as when it was opened."""
        home = self._home if self._home.is_dir() else Path.cwd()
        with rooted_at(home), using_function(self.function_hash):
            yield

    @contextmanager
    def running_code(self) -> Iterator[None]:
        """A block in which this process runs the user's code, and no other project's.

        Only for code that needs it, the process is in the run's home meanwhile.
        """
        folder = chdir(self._home) if self._needs_its_folder() else nullcontext()
        with self.at_home(), observing(), folder:
            yield

    def _run(self, work: Callable[[], T]) -> T:
        """Return `work()`, from a new process if the user's code needs another folder than ours."""
        with self.at_home():
            if self._needs_its_folder():
                return call_in_child_process(partial(_in_own_folder, project_root(), work), [])
        with self.running_code():
            return work()

    def _needs_its_folder(self) -> bool:
        """Whether its home is elsewhere, and its code may name a path from there."""
        if not self._home.is_dir() or self._home.samefile("."):
            return False
        if used := self.record.user_code:
            return any(not name.startswith(("$", "/", "~")) for name in used.observed)
        return bool(user_functions(self.plan.options))

    def _require_same_code(self) -> None:
        with self.at_home():
            require_same_user_code(self._folder)

    def _saved_name(self, name: str) -> str:
        """The name under which weights are saved, which differs for those that a metric chooses."""
        if name not in CHOSEN:
            return name
        file = self.validation_folder / VALIDATION_JSON
        if not (file.is_file() and (score := Scores.load(file).of(name))):
            raise InputError(f"{self.path}: {name} needs a validated run with a part held_out")
        return score.name

    def _weights_file(self, name: str) -> Path:
        self._folder.plan_as(Plan)  # This refuses another trainer's run, which has no weights.
        if (name := self._saved_name(name)) == FINAL:
            self._folder.require_finished()
            return self._folder.weights
        if not (path := self._folder.checkpoint(name)).is_file():
            patterns = (f"ckpt-*{WEIGHTS_SUFFIX}", f"weight_avg_*{WEIGHTS_SUFFIX}")
            saved = sorted(file.stem for pattern in patterns for file in self.path.glob(pattern))
            raise InputError(f"{self.path}: {unknown_name('weights', name, [FINAL, *saved])}")
        return path


def _classify(classifier: Any, contents: Iterable[bytes]) -> tuple[list[str], NDArray[np.float32]]:
    """The names of the classes, and a row of their probabilities for each encoded image."""
    names, waiting = [name.decode() for name in classifier.class_names.numpy()], iter(contents)
    rows = [np.empty((0, len(names)), np.float32)]
    while batch := list(islice(waiting, _IMAGES_AT_ONCE)):
        rows.append(classifier.classify(batch)["probabilities"].numpy())
    return names, np.concatenate(rows)


def _load_and_classify(
    folder: RunFolder, weights: str, contents: list[bytes]
) -> tuple[list[str], NDArray[np.float32]]:
    from reprotrain.engine.serving import load_classifier

    return _classify(load_classifier(folder, weights), contents)


def _in_own_folder(home: Path, work: Callable[[], T], listeners: object) -> T:
    """Do the work in a process that is there for it alone, and so may change its folder."""
    with chdir(home), rooted_at(home):
        return work()


def _table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path) if path.is_file() else pd.DataFrame()
