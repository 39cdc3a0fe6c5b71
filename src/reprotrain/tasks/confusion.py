"""How often each label was taken for each class."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

from reprotrain.data.store.reader import Store
from reprotrain.tasks.task import Peers


@dataclass(frozen=True)
class Confusion:
    pairs: Counter[tuple[int, int]]

    @classmethod
    def pooled(cls, own: Counter[tuple[int, int]], peers: Peers) -> "Confusion":
        pairs: Counter[tuple[int, int]] = Counter()
        for (label, guess), count in chain.from_iterable(peers.exchange(list(own.items()))):
            pairs[label, guess] += count
        return cls(pairs)

    @property
    def samples(self) -> int:
        return self.pairs.total()

    @property
    def accuracy(self) -> float:
        correct = sum(count for (label, guess), count in self.pairs.items() if label == guess)
        return 100 * correct / self.samples

    def details(self, store: Store) -> dict[str, Any]:
        cells = [[*pair, count] for pair, count in sorted(self.pairs.items())]
        return {"classes": store.manifest.classes, "confusion": cells}
