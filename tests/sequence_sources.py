"""Speech and dictionaries in their real file formats."""

import shutil
import struct

import numpy as np

from tests.sources import write_files


def htk_bytes(features, order=">"):
    header = struct.pack(f"{order}iihh", len(features), 100_000, 4 * features.shape[1], 9)
    return header + features.astype(f"{order}f4").tobytes()


def write_speech(folder, order=">"):
    """Four speakers and three states. A frame holds its row number, and then its state."""
    random, lengths = np.random.default_rng(0), (7, 19, 4, 12, 9, 23, 5, 16)
    labels = random.integers(3, size=sum(lengths))
    features = np.c_[np.arange(len(labels)), np.eye(3)[labels]]
    script, master, first = "", "#!MLF!#\n", 0
    for number, length in enumerate(lengths):
        name = f"corpus/{number}/cen{number}-spk{number % 4}-b"
        script += f"{name}.mfc=all.chunk[{first},{first + length - 1}]\n"
        states = enumerate(labels[first : first + length])
        segments = "".join(f"{t}00000 {t + 1}00000 s[{state}] -0.5\n" for t, state in states)
        master += f'"{name}.lab"\n{segments}.\n'
        first += length
    files = {"glob.scp": script, "glob.mlf": master, "state.list": "s[0]\ns[1]\ns[2]\n"}
    return write_files(folder, files | {"all.chunk": htk_bytes(features, order)})


def write_an4(data, folder):
    """AN4's 13 cepstra, with their 13 first differences and 7 of their second."""

    def differences(x):
        x = np.pad(x, [(2, 2), (0, 0)], "edge")
        return (x[3:-1] - x[1:-3] + 2 * (x[4:] - x[:-4])) / 10

    folder.mkdir(parents=True)
    for name in ("glob_0000.scp", "glob_0000.mlf", "state.list"):
        shutil.copyfile(data / name, folder / name)
    cepstra = np.load(data / "mfcc13.npy").astype(np.float32)
    features = np.zeros((len(cepstra), 33), np.float32)
    for line in (data / "glob_0000.scp").read_text().split():
        first, last = map(int, line.rstrip("]").partition("[")[2].split(","))
        own = cepstra[first : last + 1]
        slopes = differences(own)
        features[first : last + 1] = np.c_[own, slopes, differences(slopes)[:, :7]]
    return write_files(folder, {"000000000.chunk": htk_bytes(features)})


def dictionary_text(count, seed):
    """Each letter sounds like its neighbour, and a C is silent unless it comes first."""
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("ABCD"), random.integers(1, 7))) for _ in range(count)]
    sounds = {"A": "B", "B": "CH", "C": "D", "D": "AA"}
    spoken = ([sounds[c] for n, c in enumerate(word) if c != "C" or not n] for word in words)
    return "".join(f"{w}  {' '.join(s)}\n" for w, s in zip(words, spoken, strict=True))


def write_dictionary(folder):
    files = {"train.dict": dictionary_text(60, 0), "test.dict": dictionary_text(13, 1)}
    return write_files(folder, files)
