"""The formulas of the recurrent models in NumPy, one sequence and one step at a time."""

import numpy as np
from scipy.special import expit, softmax


def stabiliser(weights, name):
    return np.log1p(np.exp(4 * weights[f"{name}/alpha"])) / 4


def lstm_step(weights, name, x, state):
    width = len(weights[f"{name}/recurrent_kernel"])
    h, c = state or np.zeros((2, width))
    h = (
        h * stabiliser(weights, f"{name}/stabiliser")
        if f"{name}/stabiliser/alpha" in weights
        else h
    )
    gates = x @ weights[f"{name}/kernel"] + h @ weights[f"{name}/recurrent_kernel"]
    i, g, f, o = np.split(gates + weights[f"{name}/bias"], 4)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def lstm(weights, name, inputs):
    state, outputs = None, []
    for x in inputs:
        outputs.append((state := lstm_step(weights, name, x, state))[0])
    return np.array(outputs)


def frame_logits(weights, features, context):
    edged = np.pad(features, [(context, context), (0, 0)], "edge")
    x = np.array([edged[t : t + 2 * context + 1].ravel() for t in range(len(features))])
    for name in ("lstm1", "lstm2", "lstm3"):
        x = lstm(weights, name, x)
    return x @ weights["logits/kernel"] + weights["logits/bias"]


def decoder_for(weights, letters, window):
    """A function from the previous phoneme to the next one's logits, which keeps its state."""

    def project(x, name):
        return x * stabiliser(weights, name) @ weights[f"{name}/kernel"]

    table, states = weights["embedding/kernel"], [None, None]
    x = table[letters] * stabiliser(weights, "embedding/letters")
    encoded = lstm(weights, "encoder2", lstm(weights, "encoder1", x))[-window:]

    def step(previous):
        query = states[0][0] if states[0] else np.zeros(encoded.shape[1])
        hidden = np.tanh(project(encoded, "attention/keys") + project(query, "attention/query"))
        context = softmax(project(hidden, "attention/score")[:, 0]) @ encoded
        embedded = table[previous] * stabiliser(weights, "embedding/phonemes")
        joined = np.r_[embedded, context * stabiliser(weights, "attention/context")]
        states[0] = lstm_step(weights, "decoder1", joined, states[0])
        states[1] = lstm_step(weights, "decoder2", states[0][0], states[1])
        return project(states[1][0], "logits") + weights["logits/bias"]

    return step
