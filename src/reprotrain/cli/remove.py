"""`reprotrain remove`"""

from argparse import Namespace

from reprotrain.project.cleanup import remove_experiments


def run(arguments: Namespace) -> None:
    remove_experiments(arguments.experiments)
    print(
        f"Removed {', '.join(arguments.experiments)}. "
        "Finished runs stay in the store until `reprotrain clean`."
    )
