"""Keeping the user's secrets, and this machine's paths, out of all that is stored."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from reprotrain.base.project_root import project_root

# A shorter value is likely to be a word or a number that a program prints for other reasons.
MIN_SECRET_LENGTH = 8
HIDDEN = "***"
# The `git@` of an SSH address is no secret.
_CREDENTIALS = re.compile(r"(?<=://)(?<!ssh://)([^/\s]+)@|(?<=ssh://)[^/\s:]+:([^/\s]+)@")
_IN_A_QUERY = re.compile(
    r"(?<=[?&])[\w-]*(?:token|secret|password|signature|sig|api_?key)=([^\s&#'\"{}]{8,})", re.I
)
_SECRET_WORD = "(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:API)?KEY|CREDENTIALS?)"
_SECRET_NAME = re.compile(rf"(^|[_.-]){_SECRET_WORD}([_.-]|$)", re.I)
# Such a name and its value within a text: `--api-key X`, `token=X` or `{token: X}`.
_NAMED_SECRET = re.compile(
    rf"(-{_SECRET_WORD},? |(?<![a-z]){_SECRET_WORD}['\"]?(?:=|: ))"
    r"('[^']*'|\"[^\"]*\"|[^\s,{}$-][^\s,}]*)",
    re.I,
)


def has_credentials(text: str) -> bool:
    """Whether an address in `text` has a password or a token."""
    return bool(_CREDENTIALS.search(text) or _IN_A_QUERY.search(text))


def without_secrets(text: str) -> str:
    """A text whose addresses have neither credentials nor a query, which may be a signature."""
    return re.sub(r"(://[^\s?]+)\?[^\s#]*", r"\1", _CREDENTIALS.sub("", text))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable looks like one that holds a secret."""
    return bool(_SECRET_NAME.search(name)) and len(value) >= MIN_SECRET_LENGTH


class Redactor:
    """Replaces secrets and paths in a program's output, which may arrive in any pieces."""

    def __init__(self, paths: Mapping[Path, str], variables: Iterable[str] = ()) -> None:
        """`paths` gives each folder its stand-in. The values of `variables` are secrets too."""
        secrets = [os.environ.get(name, "") for name in variables]
        for name, value in os.environ.items():
            secrets += [value] * is_secret(name, value)
            secrets += _IN_A_QUERY.findall(value)
            for found in _CREDENTIALS.finditer(value):
                secrets += (found[1] or found[2]).split(":")
        # A number may be a metric's value too, which must stay as it was printed.
        words = [s for s in secrets if len(s) >= MIN_SECRET_LENGTH and s.strip("0123456789.e-")]
        texts = dict.fromkeys(words, HIDDEN) | {f"{Path.home()}/": "~/"}
        texts[f"{project_root()}/"] = "{project}/"
        texts |= {str(p): name for path, name in paths.items() for p in (path, path.resolve())}
        longest_first = sorted((text for text in texts if text.strip("/")), key=len, reverse=True)
        self._pairs = [(os.fsencode(text), texts[text].encode()) for text in longest_first]
        self._held = b""

    def __call__(self, content: bytes) -> bytes:
        for text, stand_in in self._pairs:
            content = content.replace(text, stand_in)
        return content

    def value(self, name: str, text: str) -> str:
        """The value of an option as it may be shown to others. A short number is no secret."""
        if _SECRET_NAME.search(name) and not re.fullmatch(r"[\d.e-]{1,7}|true|false", text):
            return HIDDEN
        text = without_secrets(self(text.encode(errors="replace")).decode(errors="replace"))
        return _NAMED_SECRET.sub(rf"\1{HIDDEN}", text)

    def feed(self, piece: bytes) -> bytes:
        """What can be stored of a stream so far. An empty piece ends it."""
        content = self._held + piece
        cut = len(content)
        if piece:
            cut = max(content.rfind(b"\n") + 1, cut - len(self._pairs[0][0]))
            # Never cut through a text that is to be replaced, or one whose rest may yet come.
            for text, _ in self._pairs:
                starts = range(max(cut - len(text) + 1, 0), cut)
                found = (at for at in starts if text.startswith(content[at : at + len(text)]))
                cut = next(found, cut)
        self._held = content[cut:]
        return self(content[:cut])
