"""With this folder on PYTHONPATH, `tensorflow.python.ipu` is the double. Nothing else changes."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "tensorflow.python.ipu":
            return PathFinder.find_spec(name, [str(Path(__file__).parent)])
        return None


sys.meta_path.append(_Finder)
