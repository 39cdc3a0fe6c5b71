"""Replay of a linear probe: whether the present code gives its features, its fit and its score."""

from pathlib import Path

import numpy as np

from reprotrain.base.arrays import Arrays, sketch
from reprotrain.base.errors import InputError
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.linear_probe.feature_cache import FeatureCache
from reprotrain.engine.linear_probe.head_fitting import sample_indices, stand_in_fit, wanted_splits
from reprotrain.engine.replay.first_updates import FLOAT32_ON_CPU, TEN_BITS, MismatchError
from reprotrain.engine.replay.replaying import INPUT_TOLERANCE, compare_score, compare_sketches
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.checkpoints import read_any_weights
from reprotrain.runs.engine_files.linear_probe_fit import LinearProbeFit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Replay
from reprotrain.runs.scores import VALIDATION_CSV

# What the features for the score may cost, if they are not cached: about half a minute.
_SCORING_FLOPS = 3e12
_SCORE = "the final weights' validation score"


def replay_linear_probe(
    plan: Plan, store: Store, run: RunFolder, backbone: Backbone, given: Arrays | None, scores: Path
) -> Replay:
    """Compare a linear probe's `run` with what `plan` gives now. Only the cache is written to.

    `given` has the starting weights that do not come from the seed; None if they are not at hand.
    `scores` is the folder of the run's validation.csv.
    """
    found, record = Replay(), run.record()
    if not record.finished:
        return Replay(skipped=["a replay: the linear probe has not been fitted"])
    on_cpu = {record.engine_layout.device_kind, backbone.machine.kind} == {"CPU"}
    tolerance = FLOAT32_ON_CPU if on_cpu else TEN_BITS
    try:
        fit, what = LinearProbeFit.of(run), "the logistic regression's results on fixed numbers"
        compare_sketches(what, fit.stand_in_fit, stand_in_fit(plan.options), INPUT_TOLERANCE)
        found.agreed.append(what)
        if given is None:
            found.skipped.append("the features: the backbone's weights are not at hand")
            return found
        values, indices = backbone.values(given, record.seed), sample_indices(store)
        parts = backbone.features(values, backbone.batches(store, "train", indices))
        replayed = sketch({"features": np.concatenate([*parts])[: len(indices)]})
        what = f"the features of {len(indices)} training images"
        allowed = max(INPUT_TOLERANCE, tolerance.relative)
        compare_sketches(what, fit.sample_features, replayed, allowed)
        found.agreed.append(what)
        if not (run.weights.is_file() and (scores / VALIDATION_CSV).is_file()):
            found.skipped.append(f"{_SCORE}: nothing is stored to compare with")
            return found
        cache = FeatureCache(backbone, values, plan, store, record.observed())
        splits = wanted_splits(plan, store) - (set() if plan.options.held_out else {"train"})
        if cache.missing(splits) * backbone.flops > _SCORING_FLOPS:
            found.skipped.append(
                f"{_SCORE}: its features are not in the cache; `reprotrain validate` computes it"
            )
            return found
        cache.mark_if_new(record.identity)
        evaluation = Evaluator(cache.program(), plan, store).evaluate(read_any_weights(run.weights))
        compare_score(plan, evaluation.columns, scores / VALIDATION_CSV, tolerance)
        found.agreed.append(_SCORE)
    except (MismatchError, InputError) as error:
        found.difference = str(error)
    return found
