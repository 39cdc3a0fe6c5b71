"""Downloading a known dataset into the user's cache."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from reprotrain.base.documents import file_hash
from reprotrain.base.errors import InputError
from reprotrain.base.machine.locks import locked
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.data.known import KnownDataset
from reprotrain.recipes.datasets import DataKind

# Addresses to try first. Each has DATASET/FILE below it, as the cache's `downloads` has.
MIRRORS_VARIABLE = "REPROTRAIN_MIRRORS"
_TIMEOUT_SECONDS = 30
# The pauses between rounds of tries. A round that gets further starts them anew.
_PAUSE_SECONDS = (1, 2, 4, 8)
_LONGEST_PAUSE_SECONDS = 60
_SECONDS_BETWEEN_LINES = 30
_CHUNK_BYTES = 2**20
# Besides the server's own errors: a time-out, and too many requests.
_PASSING_STATUSES = (408, 429)


class _TransferError(Exception):
    """One try at an address failed. It may pass after `pause` seconds; with None, it will not."""

    def __init__(self, cause: str, pause: float | None = 0) -> None:
        super().__init__(cause)
        self.pause = pause


def download(dataset: KnownDataset) -> Path:
    """Download any missing files of a dataset, check their hashes, and return their folder.

    Addresses of the dataset that have the same SHA-256 are mirrors of one file.
    """
    if not dataset.downloads:
        can_generate = dataset.summary.kind in (DataKind.IMAGES, DataKind.VIDEO)
        remedy = "data_dir or generated_data" if can_generate else "data_dir"
        raise InputError(f"{dataset.name} cannot be downloaded; give {remedy}")
    folder, files = cache_folder() / "downloads" / dataset.name, dict[str, list[str]]()
    for url, sha256 in dataset.downloads.items():
        files.setdefault(sha256, []).append(url)
    sites = os.environ.get(MIRRORS_VARIABLE, "").replace(",", " ").split()
    for sha256, urls in files.items():
        name = urls[0].rpartition("/")[2]
        mirrors = [f"{site.rstrip('/')}/{dataset.name}/{name}" for site in sites]
        try:
            _obtain(folder / name, sha256, [*mirrors, *urls])
        except _TransferError as error:
            addresses = "".join(f"\n  {first}" for first, *_ in files.values())
            raise InputError(
                f"could not download {error}. The same command goes on from what has arrived, and "
                f"{MIRRORS_VARIABLE} can name other sites. Put these files in {folder}, "
                f"or in any folder that you then give as data_dir:{addresses}"
            ) from None
    return folder


def _obtain(file: Path, sha256: str, urls: Sequence[str]) -> None:
    """See that `file` is there and has this hash. Until it is whole, it lies elsewhere."""
    if _hash_of(file) == sha256:
        return
    partial = cache_folder() / "partial-downloads" / sha256
    file.parent.mkdir(parents=True, exist_ok=True)
    with locked(partial.with_suffix(".lock")):
        if (found := _hash_of(file)) == sha256:  # Another process has just fetched it.
            return
        if _hash_of(partial) != sha256:
            _fetch_from_any(urls, partial, sha256)
        if found:  # The user may have put it there.
            aside = file.rename(partial.with_name(f"{found[:12]}-{file.name}"))
            _say(f"warning: {file} had the wrong SHA-256, and is now {aside}")
        partial.rename(file)


def _fetch_from_any(urls: Sequence[str], partial: Path, sha256: str) -> None:
    """Try the addresses in turn, round after round while the file grows or the pauses last."""
    hopeful, causes = list(dict.fromkeys(urls)), dict[str, str]()
    furthest, setbacks = _size_of(partial), 0
    while True:
        asked = 0.0
        for url in list(hopeful):
            try:
                return _fetch_whole(url, partial, sha256)
            except _TransferError as error:
                causes[url] = f"{_without_login(url)} ({error})"
                _say(f"Downloading failed: {causes[url]}")
                if error.pause is None:
                    hopeful.remove(url)
                asked = max(asked, error.pause or 0)
        if (size := _size_of(partial)) > furthest:
            furthest, setbacks = size, 0
        if not hopeful or setbacks == len(_PAUSE_SECONDS):
            raise _TransferError(" or ".join(causes.values()))
        time.sleep(min(max(_PAUSE_SECONDS[setbacks], asked), _LONGEST_PAUSE_SECONDS))
        setbacks += 1


def _fetch_whole(url: str, partial: Path, sha256: str) -> None:
    """Complete `partial` from one address, and check its hash."""
    # The fault may lie in the bytes that were there, so a resumed file is fetched once more.
    for _ in range(2 if _size_of(partial) else 1):
        _fetch_rest(url, partial)
        if _hash_of(partial) == sha256:
            return
        partial.unlink(missing_ok=True)
    raise _TransferError("its SHA-256 is wrong", pause=None)


def _fetch_rest(url: str, partial: Path) -> None:
    """Add to `partial` what it lacks, or write it anew if the server sends only whole files."""
    import requests  # Slow to import, and seldom needed.
    import urllib3

    size = _size_of(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={size}-"} if size else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            status = response.status_code
            if size and status == requests.codes.range_not_satisfiable:
                return
            if not response.ok:
                wait = response.headers.get("Retry-After", "")
                pause = int(wait) if wait.isdecimal() else 0
                may_pass = status >= 500 or status in _PASSING_STATUSES
                raise _TransferError(
                    f"HTTP {status} {response.reason}", pause if may_pass else None
                )
            start = size if status == requests.codes.partial_content else 0
            _say(
                f"Downloading {_without_login(url)}"
                + (f" from {decimal(start)} on" if start else "")
            )
            with partial.open("ab" if start else "wb") as file:
                file.writelines(_chunks(response.raw, start))
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        # A bad address or proxy setting is a ValueError too.
        is_final = isinstance(error, ValueError | requests.exceptions.SSLError)
        raise _TransferError(_cause_of(error), None if is_final else 0) from None


def _chunks(body: Any, done: int) -> Iterator[bytes]:
    """Yield a response's bytes, with a line for each tenth of the file, and more if it is slow."""
    total, said_at = body.length_remaining and done + body.length_remaining, time.monotonic()
    while chunk := body.read1(_CHUNK_BYTES, decode_content=False):
        yield chunk
        before, done = done, done + len(chunk)
        is_next_tenth = total and 10 * done // total > 10 * before // total
        if is_next_tenth or time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            _say(f"  {100 * done // total:3}% of {decimal(total)}" if total else decimal(done))
            said_at = time.monotonic()


def _cause_of(error: BaseException) -> str:
    """An error's kind and its first cause, which has such things as a proxy's HTTP status."""
    first = error
    while earlier := first.__cause__ or first.__context__:
        first = earlier
    return f"{type(error).__name__}: {first}"


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)


def _hash_of(file: Path) -> str | None:
    return file_hash(file) if file.is_file() else None


def _size_of(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _say(line: str) -> None:
    # A flow shows a stage's standard error, and only logs the rest.
    print(line, file=sys.stderr, flush=True)
