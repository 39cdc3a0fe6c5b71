"""The `start` stage: handing an experiment the weights of the one that it starts from."""

from reprotrain.base.hub import is_pretrained
from reprotrain.errors import InputError
from reprotrain.project import paths
from reprotrain.project.params import read_params
from reprotrain.project.stages.process import stage
from reprotrain.runs.checkpoints import weights_file
from reprotrain.runs.run_store import link_or_copy


def main(name: str) -> None:
    """Link the starting weights of the experiment `name` into its folder."""
    with stage(paths.PARAMS):
        params = read_params()
        earlier = params.start_from[name]
        run = paths.run_folder(earlier, params.experiment(earlier).seeds[0])
        named = params.settings(name).get("init_path") or ""
        # A pretrained model is what the earlier experiment itself started from.
        inherited = named == params.settings(earlier).get("init_path") and is_pretrained(named)
        weights = weights_file(run if inherited else run / named)
        if not weights.is_file():
            raise InputError(f"{name} starts from {weights}, which {earlier} did not write")
        paths.start_weights(name).unlink(missing_ok=True)
        link_or_copy(weights, paths.start_weights(name))
