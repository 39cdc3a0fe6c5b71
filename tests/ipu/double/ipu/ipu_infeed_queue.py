import tensorflow as tf


def check_ordinal(device_ordinal):
    if device_ordinal is not None and not (isinstance(device_ordinal, int) and device_ordinal >= 0):
        raise ValueError("device_ordinal must be an integer from 0")


class IPUInfeedQueue:
    def __init__(self, dataset, device_ordinal=None, prefetch_depth=None, optimise_latency=False):
        if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(dataset.element_spec)):
            raise ValueError("every shape of an infeed must be known")
        if not 0 <= (prefetch_depth or 3) <= 255:
            raise ValueError("prefetch_depth is from 0 to 255")
        check_ordinal(device_ordinal)
        # The real queue reads ahead too.
        self._dataset, self._elements = dataset.prefetch(prefetch_depth or 3), None

    @property
    def initializer(self):
        self._elements = self._elements or iter(self._dataset)

    def _next(self):
        if self._elements is None:
            raise RuntimeError("the infeed's initializer has not been read")
        return next(self._elements)
