"""A backbone's features of a dataset, computed once and kept in the user's cache.

They are stored in chunks, each with a checksum and a lock. So a kill loses only the chunks under
way, and processes that want the same features divide the work.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.documents import digest
from reprotrain.base.machine.locks import locked
from reprotrain.base.project_root import project_root
from reprotrain.data.splits.leaked_images import Indices
from reprotrain.data.store.reader import Store
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.program import Program
from reprotrain.models.piece import Model, Piece, Tensors
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.linear_probe_options import OF_THE_FIT_ALONE
from reprotrain.runs.feature_folders import feature_folder, mark_as_used
from reprotrain.runs.tensor_files import DamagedFileError, arrays_hash, read_arrays, write_arrays
from reprotrain.tasks.classification import Classification
from reprotrain.user_code.fingerprint import code_fingerprint

IMAGES_PER_CHUNK = 512


class _Chunk(NamedTuple):
    split: str
    indices: Indices
    file: Path

    @property
    def lock(self) -> Path:
        return self.file.with_name(f".{self.file.stem}.lock")


class FeatureCache:
    """The features that a backbone with the weights `values` gives for the images of a store.

    `user_files` has the hash of each module and file of the user's that the run has used. Their
    code may read more as it runs on images, and `is_key_whole` says that it has not yet. Features
    that are computed after that stay in memory, so that no other run takes them.

    Attributes:
        folder: Where they are kept. Its name is a hash of all that decides them.
    """

    def __init__(
        self,
        backbone: Backbone,
        values: Arrays,
        plan: Plan,
        store: Store,
        user_files: Mapping[str, str],
        is_key_whole: Callable[[], bool] = lambda: True,
    ) -> None:
        self._backbone, self._values, self._plan, self._store = backbone, values, plan, store
        self._is_key_whole, self._unshared = is_key_whole, dict[Path, np.ndarray]()
        options = plan.options.values(Effect.MATHS, Effect.ROUNDING)
        conditions = [
            {key: value for key, value in options.items() if key not in OF_THE_FIT_ALONE},
            arrays_hash(values),
            arrays_hash(backbone.task.fitted(store)),
            [store.manifest.summary.content_hash, store.manifest.summary.test_hash],
            [plan.model_hash, plan.plug_in_hash, user_files],
            backbone.machine.kind,
            code_fingerprint([__name__]),
        ]
        self.folder = feature_folder(digest(conditions))

    def mark_if_new(self, identity: str) -> None:
        """Mark the folder as this run's if it is new, since `clean` frees no unmarked one."""
        if not self.folder.exists():
            mark_as_used(self.folder, project_root(), identity)

    def missing(self, splits: Collection[str]) -> int:
        """The number of images in these splits whose features remain to be computed."""
        return sum(len(chunk.indices) for chunk in self._missing(splits))

    def fill(self, splits: Collection[str], advance: Callable[[int], object] = int) -> None:
        """Compute what is missing of these splits. `advance` is told how many images are left."""
        while missing := self._missing(splits):
            self._compute(missing, advance)
            for busy in self._missing(splits)[:1]:
                with locked(busy.lock):
                    advance(self.missing(splits))

    def take(self, split: str, indices: Indices) -> np.ndarray:
        """The features of these images of a split, in float64. The `indices` must rise."""
        self.fill([split])
        features = np.empty((len(indices), self._backbone.kernel.shape[0]))
        numbers = indices // IMAGES_PER_CHUNK
        for number, chunk in enumerate(self._chunks(split)):
            first, end = np.searchsorted(numbers, [number, number + 1])
            if first < end:
                features[first:end] = self._read(chunk)[indices[first:end] % IMAGES_PER_CHUNK]
        return features

    def program(self) -> Program:
        """The run's program, changed so that an evaluation reads these features."""
        skipped = Piece("features", self._backbone.weights, lambda tensors, _: tensors)
        whole = self._backbone.program
        model = Model((skipped, whole.model.pieces[-1]))
        return replace(whole, model=model, task=_OnFeatures(self._plan, self))

    def _chunks(self, split: str) -> Iterator[_Chunk]:
        count = len(self._store.split(split))
        for start in range(0, count, IMAGES_PER_CHUNK):
            indices = np.arange(start, min(start + IMAGES_PER_CHUNK, count))
            yield _Chunk(split, indices, self.folder / f"{split}-{start}.safetensors")

    def _missing(self, splits: Collection[str]) -> list[_Chunk]:
        chunks = (chunk for split in sorted(splits) for chunk in self._chunks(split))
        return [chunk for chunk in chunks if not self._has(chunk)]

    def _has(self, chunk: _Chunk) -> bool:
        return chunk.file in self._unshared or chunk.file.exists()

    def _read(self, chunk: _Chunk) -> np.ndarray:
        try:
            return self._kept(chunk)
        except DamagedFileError:
            chunk.file.unlink(missing_ok=True)
            self.fill([chunk.split])
            return self._kept(chunk)

    def _kept(self, chunk: _Chunk) -> np.ndarray:
        if chunk.file in self._unshared:
            return self._unshared[chunk.file]
        return read_arrays(chunk.file)[0]["features"]

    def _keep(self, chunk: _Chunk, features: np.ndarray) -> None:
        if self._is_key_whole():
            write_arrays(chunk.file, {"features": features}, {})
        else:
            self._unshared[chunk.file] = features

    def _compute(self, chunks: list[_Chunk], advance: Callable[[int], object]) -> None:
        """Compute those of the chunks that no other process has begun."""
        begun: deque[tuple[_Chunk, ExitStack]] = deque()

        def batches(locks: ExitStack) -> Iterator[Tensors]:
            for chunk in chunks:
                lock = locks.enter_context(ExitStack())
                try:
                    lock.enter_context(locked(chunk.lock, wait=False))
                except BlockingIOError:
                    continue
                if chunk.file.exists():
                    lock.close()
                    continue
                begun.append((chunk, lock))
                yield from self._backbone.batches(self._store, chunk.split, chunk.indices)

        parts, left = [], sum(len(chunk.indices) for chunk in chunks)
        with ExitStack() as locks:
            for part in self._backbone.features(self._values, batches(locks)):
                parts.append(part)
                left -= len(part)
                chunk, lock = begun[0]
                if sum(map(len, parts)) >= len(chunk.indices):
                    self._keep(chunk, np.concatenate(parts)[: len(chunk.indices)])
                    lock.close()
                    begun.popleft()
                    parts, left = [], sum(len(c.indices) for c in chunks if not self._has(c))
                advance(left)


class _OnFeatures(Classification):
    """Classification that evaluates on cached features, in place of their images."""

    def __init__(self, plan: Plan, cache: FeatureCache) -> None:
        super().__init__(plan.options, plan.data)
        self._cache = cache

    def input_piece(self, dtype: tf.DType) -> Piece:
        return Piece("input", (), lambda batch, _: batch)

    def evaluation_batches(
        self, store: Store, split: str, indices: Indices, size: int | None = None
    ) -> Iterator[Tensors]:
        features, labels = self._cache.take(split, indices), store.split(split).labels[indices]
        for start in range(0, len(indices), IMAGES_PER_CHUNK):
            rows = slice(start, start + IMAGES_PER_CHUNK)
            yield {"x": tf.constant(features[rows], tf.float32), "label": tf.constant(labels[rows])}
