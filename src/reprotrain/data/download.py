"""The user's cache, and downloading a known dataset into it from its official address."""

import os
from pathlib import Path

from reprotrain.data.known import KnownDataset
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import DataKind

_TIMEOUT_SECONDS = 30


def cache_folder() -> Path:
    """The folder that keeps downloads, and data that is prepared outside a project."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reprotrain"
    return Path(os.environ.get("REPROTRAIN_CACHE") or default)


def download(dataset: KnownDataset) -> Path:
    """Download any missing files of a dataset, check their hashes, and return their folder."""
    import pooch  # Slow to import, and seldom needed.

    if not dataset.downloads:
        can_generate = dataset.summary.kind in (DataKind.IMAGES, DataKind.VIDEO)
        remedy = "data_dir or generated_data" if can_generate else "data_dir"
        raise InputError(f"{dataset.name} cannot be downloaded; give {remedy}")
    folder = cache_folder() / "downloads" / dataset.name
    for url, sha256 in dataset.downloads.items():
        try:
            pooch.retrieve(
                url,
                known_hash=f"sha256:{sha256}",
                fname=url.rpartition("/")[2],
                path=folder,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except (OSError, ValueError) as error:
            cause = "its SHA-256 is wrong" if type(error) is ValueError else type(error).__name__
            addresses = "".join(f"\n  {address}" for address in dataset.downloads)
            raise InputError(
                f"could not download {url} ({cause}). Put these files in {folder}, "
                f"or in any folder that you then give as data_dir:{addresses}"
            ) from None
    return folder
