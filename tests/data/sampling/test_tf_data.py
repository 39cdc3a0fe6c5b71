import numpy as np
import tensorflow as tf

from reprotrain.data.sampling.tf_data import reads_at


def test_no_later_step_has_the_tuner_whose_thread_delays_an_iterators_end():
    specs = {"x": tf.TensorSpec((), tf.int64)}
    reads = reads_at(tf.data.Dataset.range(2), lambda at: {"x": np.array([at])}, specs)
    later = reads.unbatch().enumerate().prefetch(2)
    assert later.options().autotune.enabled is False
    assert [int(sample["x"]) for _, sample in later] == [0, 1]
