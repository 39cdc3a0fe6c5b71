"""`reprotrain export`"""

from argparse import Namespace

from reprotrain.runs.folder import RunFolder


def run(arguments: Namespace) -> None:
    folder = RunFolder.at(arguments.run)

    from reprotrain.engine.serving import export_classifier

    export_classifier(folder, arguments.weights, arguments.output)
    print(f"Wrote a SavedModel to {arguments.output}")
