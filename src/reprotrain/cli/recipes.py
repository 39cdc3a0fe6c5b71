"""`reprotrain recipes`"""

from argparse import Namespace

from rich.console import Console
from rich.table import Column, Table

from reprotrain.recipes.catalogue import Catalogue
from reprotrain.report.claims import read_claims


def run(arguments: Namespace) -> None:
    catalogue = Catalogue(arguments.config_path)
    claims = {} if arguments.config_path else read_claims()
    names = Column("Recipe", no_wrap=True, min_width=max(map(len, catalogue.names), default=0))
    table = Table(names, "What it is", "Claim", box=None, pad_edge=False)
    for recipe in map(catalogue.recipe, catalogue.names):
        table.add_row(recipe.name, recipe.description, str(claims.get(recipe.name, "none")))
    Console(markup=False, emoji=False).print(table)
