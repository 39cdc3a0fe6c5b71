"""Reading the binary release of CIFAR-10 and CIFAR-100."""

from dataclasses import dataclass

import numpy as np

from reprotrain.data.samples import LabelledImages, PixelDataset, numbered_classes
from reprotrain.data.sources.archives import SourceFiles, plain_file_name
from reprotrain.data.sources.reading import Reading, Source, shallowest
from reprotrain.data.sources.split_names import TEST, check_fixed_split
from reprotrain.data.sources.user_files.text import decode_text, numbered_lines
from reprotrain.errors import InputError

_SIDE, _CHANNELS = 32, 3


@dataclass(frozen=True)
class CifarReader:
    """The reader of one CIFAR dataset, whose files are records of label bytes and then pixels."""

    train_files: tuple[str, ...]
    test_file: str
    class_file: str
    class_count: int
    label_bytes: int  # The last one is the label; CIFAR-100 puts a coarse label before it.

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the files that it may read, the first of which marks the format."""
        return (*self.train_files, self.test_file, self.class_file)

    def find(self, source: Source) -> Reading | None:
        """The reading of a source that has this dataset's files, plain or gzipped."""
        marks = shallowest(
            f for f in source.other_files if plain_file_name(f.name) == self.files[0]
        )
        if not marks:
            return None
        files = [
            file
            for file in source.other_files
            if file.parent == marks[0].parent and plain_file_name(file.name) in self.files
        ]

        def read() -> PixelDataset:
            if elsewhere := [mark for mark in marks if mark.parent != marks[0].parent]:
                raise InputError(f"both {marks[0]} and {elsewhere[0]} exist; point data_dir at one")
            check_fixed_split(TEST, source.request)
            return self.read(SourceFiles(marks[0].parent, set(self.files), files))

        return Reading(f"there are CIFAR's records in {source.listed(files)}", lambda: files, read)

    def read(self, source: SourceFiles) -> PixelDataset:
        """The dataset in `source`, with the test set as its validation split."""
        parts = [self._records(source, name) for name in self.train_files]
        for name, part in zip(self.train_files, parts, strict=True):
            if len(part) < (longest := max(map(len, parts))):
                raise InputError(
                    f"{source.path}: {name} is truncated: it has {len(part):,} images "
                    f"where another batch has {longest:,}"
                )
        train = LabelledImages(
            np.concatenate([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )
        return PixelDataset(train, self._records(source, self.test_file), self._classes(source))

    def _records(self, source: SourceFiles, name: str) -> LabelledImages:
        where, content = source.read(name)
        size = self.label_bytes + _SIDE * _SIDE * _CHANNELS
        if not content or len(content) % size:
            raise InputError(
                f"{where} is truncated: {len(content):,} bytes are not a whole number "
                f"of {size:,}-byte records"
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        labels = records[:, self.label_bytes - 1].astype(np.int32)
        if labels.max() >= self.class_count:
            raise InputError(
                f"{where}: record {labels.argmax()} has label {labels.max()}, "
                f"outside 0 to {self.class_count - 1}"
            )
        planes = records[:, self.label_bytes :].reshape(-1, _CHANNELS, _SIDE, _SIDE)
        return LabelledImages(planes.transpose(0, 2, 3, 1), labels)

    def _classes(self, source: SourceFiles) -> tuple[str, ...]:
        if self.class_file not in source:
            return numbered_classes(self.class_count)
        where, content = source.read(self.class_file)
        names = tuple(line for _, line in numbered_lines(decode_text(content)))
        if len(names) != self.class_count:
            raise InputError(f"{where} names {len(names)} classes, not {self.class_count}")
        return names


CIFAR_10 = CifarReader(
    train_files=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    test_file="test_batch.bin",
    class_file="batches.meta.txt",
    class_count=10,
    label_bytes=1,
)
CIFAR_100 = CifarReader(
    train_files=("train.bin",),
    test_file="test.bin",
    class_file="fine_label_names.txt",
    class_count=100,
    label_bytes=2,
)
