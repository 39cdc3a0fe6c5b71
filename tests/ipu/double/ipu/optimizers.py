import tensorflow as tf


class CrossReplicaOptimizer(tf.compat.v1.train.Optimizer):
    """Marks the gradients to be averaged, which `computing` does."""

    def __init__(self, opt, name="CrossReplicaOptimizer"):
        super().__init__(False, name)
        self._opt = opt

    def compute_gradients(self, loss, var_list=None, **kwargs):
        return self._opt.compute_gradients(loss, var_list=var_list, **kwargs)

    def apply_gradients(self, grads_and_vars, global_step=None, name=None):
        return self._opt.apply_gradients(list(grads_and_vars), global_step, name)
