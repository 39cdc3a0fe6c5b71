"""The `start` stage: handing an experiment the weights of the one that it starts from."""

from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.errors import InputError
from reprotrain.base.written import link_or_copy
from reprotrain.project.params import Params, read_params
from reprotrain.project.paths import HERE
from reprotrain.project.stages.process import stage
from reprotrain.runs.references import copy_whole, referred_files


def main(name: str) -> None:
    """Link the starting weights of the experiment `name` into its folder.

    It links those of every earlier seed too. So it need not run again when `name` changes its own
    seeds, or makes them independent.
    """
    with stage(HERE.params):
        params = read_params()
        seeds = params.experiment(params.start_from[name]).seeds
        sources = {seed: _earlier_weights(params, name, seed) for seed in seeds}
        HERE.start_weights(name).unlink(missing_ok=True)
        with replacing_folder(HERE.seed_start_weights(name, 0).parent) as folder:
            for seed, weights in sources.items():
                # A checkpoint leaves its run's folder here, and with it the frozen weights.
                target = folder / HERE.seed_start_weights(name, seed).name
                if referred_files(weights):
                    copy_whole(weights, target)
                else:
                    link_or_copy(weights.resolve(), target)
        link_or_copy(HERE.seed_start_weights(name, seeds[0]), HERE.start_weights(name))


def _earlier_weights(params: Params, name: str, seed: int) -> Path:
    """The file that `name` asks for, in one seed's run of the experiment that it starts from."""
    earlier = params.start_from[name]
    settings = params.settings(name), params.settings(earlier)
    weights = params.rules(name).start_file(*settings, HERE.run_folder(earlier, seed))
    if not weights.is_file():
        raise InputError(f"{name} starts from {weights}, which {earlier} did not write")
    return weights
