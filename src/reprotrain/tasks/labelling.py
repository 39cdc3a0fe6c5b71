"""What frame labelling and spelling share: a label for each position, some of them padding."""

import tensorflow as tf

from reprotrain.models.piece import Call, Piece, Tensors


def labelling_loss() -> Piece:
    """Cross-entropy and the percentage of errors, over the positions where `mask` is 1."""

    def compute(tensors: Tensors, call: Call) -> Tensors:
        logits, mask = (tf.cast(tensors[name], tf.float32) for name in ("x", "mask"))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tensors["label"], logits)
        wrong = tf.cast(tf.not_equal(tf.argmax(logits, 1, tf.int32), tensors["label"]), tf.float32)
        return {
            "loss/sum": tf.reduce_sum(losses * mask),
            "loss/count": tf.reduce_sum(mask),
            "error/sum": 100 * tf.reduce_sum(wrong * mask),
            "error/count": tf.reduce_sum(mask),
        }

    return Piece("loss", (), compute)
