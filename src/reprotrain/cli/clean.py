"""`reprotrain clean`"""

from argparse import Namespace

from rich.filesize import decimal

from reprotrain.project.cleanup import clean


def run(arguments: Namespace) -> None:
    cleanup = clean(arguments.dry_run)
    for path, size in cleanup.paths.items():
        print(f"{decimal(size):>10}  {path}")
    for note in cleanup.notes:
        print(note)
    if cleanup.freed_bytes is None:
        print(f"{len(cleanup.paths)} paths would be deleted, and DVC's cache would be pruned.")
    else:
        print(f"Freed {decimal(cleanup.freed_bytes)}, counting DVC's cache.")
