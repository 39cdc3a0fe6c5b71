"""The maintainers' command that binds each shipped claim to its recipe's present options.

Run `python -m reprotrain.trainers.bind_claims` after adding a claim to the shipped configs.
"""

import json
from typing import Any

from reprotrain.base.atomic import write_file
from reprotrain.base.project_root import rooted_at
from reprotrain.base.project_template import template_folder
from reprotrain.data.known import KNOWN
from reprotrain.engine.planning import options_for
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.recipes.departures import Binding
from reprotrain.recipes.departures.from_claims import step_settings
from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.schema.fields import Effect
from reprotrain.report.bindings import BINDINGS_FILE, shipped_bindings
from reprotrain.report.claims import Claim, read_claims
from reprotrain.trainers.command.command_plan import bound_settings
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.command.resolving import source_listing
from reprotrain.trainers.command.trees.source_trees import tree_hash
from reprotrain.trainers.registry import TRAINERS, trainer_of

# Options for what is saved count too, since the checkpoints decide what an average of weights is.
_BINDING_EFFECTS = (Effect.MATHS, Effect.ROUNDING, Effect.RECORDS)


def current_binding(recipe: Recipe, claim: Claim) -> Binding:
    """The binding of `claim` to `recipe` as both are now, with what earlier releases shipped."""
    earlier = shipped_bindings().get(recipe.name, Binding(sources=()))
    return Binding(
        sources=tuple(dict.fromkeys([*earlier.sources, claim.source])),
        earlier_entries=earlier.earlier_entries,
        options=_bound_options(recipe),
        steps=step_settings(recipe.name) if "+" in recipe.name else {},
    )


def _bound_options(recipe: Recipe) -> dict[str, Any]:
    if trainer_of(recipe) is TRAINERS["command"]:
        command = CommandRecipe.checked(recipe.settings, recipe.name)
        return bound_settings(command, tree_hash(source_listing(command)))
    options = options_for(recipe.settings, KNOWN[recipe.settings["dataset"]].summary)
    stated = options.model_dump(mode="json", exclude_defaults=True)
    return {k: v for k, v in stated.items() if OPTION_INFO[k].effect in _BINDING_EFFECTS}


def main() -> None:
    """Write the package's bindings, one claim to a line."""
    catalogue, bindings = Catalogue(), dict(shipped_bindings())
    for name, claim in read_claims().items():
        bindings[name] = current_binding(catalogue.recipe(name), claim)
    lines = (
        f"{json.dumps(name)}: {binding.model_dump_json(exclude_defaults=True)}"
        for name, binding in bindings.items()
    )
    write_file(BINDINGS_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with rooted_at(template_folder()):
        main()
