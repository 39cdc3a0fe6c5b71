import json
import pickle

import pytest

from reprotrain.base.errors import InputError
from reprotrain.data.store.reader import SequenceSplit
from tests.sources import prepared, replace_in, resave_as_windows_does
from tests.video_sources import write_msrvtt, write_webvid

TABLE, CLIP = "metadata/results_2M_training.csv", "videos/000001_000050/training1.mp4"
INDEX = "high-quality/structured-symlinks/jsfusion_val_caption_idx.pkl"


def captions(store, split):
    rows = SequenceSplit(store, split)
    return [json.loads(rows.cell(row, "captions")) for row in range(len(rows))]


def test_webvid_reads_alike_as_windows_saves_it_and_without_its_gaps(clips, tmp_path):
    source = write_webvid(tmp_path / "source")
    replace_in(source / TABLE, "videoid,name", "VideoID,Name")
    replace_in(source / TABLE, "training0,", "gap,,1,000001_000050,PT\ntraining0,")
    resave_as_windows_does(source / TABLE)
    assert prepared(source).manifest == clips.manifest
    assert captions(clips, "train")[1] == ["a red square moves right, slowly"]


def test_msrvtt_validates_with_its_chosen_captions_and_beside_webvid(tmp_path):
    store = prepared(write_msrvtt(tmp_path / "both/MSRVTT"))
    assert captions(store, "validation") == [["video4 caption 2"], ["video5 caption 1"]]
    assert list(map(len, captions(store, "train"))) == [3] * 4
    write_webvid(tmp_path / "both/WebVid", train=3)
    summary = prepared(tmp_path / "both").manifest.summary
    assert (summary.train_samples, summary.validation_samples) == (3, 2)


@pytest.mark.parametrize("damage", ["truncated", "text", "playlist", "missing"])
def test_an_unreadable_video_is_named_or_skipped(tmp_path, damage):
    source = write_webvid(tmp_path / "source", train=3, validation=1)
    content = {
        "truncated": (source / CLIP).read_bytes()[:400],
        "text": b"<html>gone</html>",
        "playlist": b"ffconcat version 1.0\nfile training0.mp4\n",
    }
    (source / CLIP).write_bytes(content[damage]) if damage in content else (source / CLIP).unlink()
    with pytest.raises(InputError, match=r"training.csv, line 3: .*training1.mp4 is unreadable"):
        prepared(source)
    assert prepared(source, skip_broken=True).manifest.summary.train_samples == 2


def test_malformed_metadata_is_named_and_a_pickle_runs_nothing(tmp_path):
    source = write_webvid(tmp_path / "webvid", train=3, validation=1)
    replace_in(source / TABLE, '"a red square moves right, slowly"', "a red square, moves right")
    with pytest.raises(InputError, match="line 3: the row has 6 cells, not 5"):
        prepared(source)
    source = write_msrvtt(tmp_path / "msrvtt")
    (source / INDEX).write_bytes(pickle.dumps({"video4": 3}))
    with pytest.raises(InputError, match=r"val_list_jsfusion.txt, line 1: .* no caption 3"):
        prepared(source)
    (source / INDEX).write_bytes(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran"))
    with pytest.raises(InputError, match=r"it asks for os\.mkdir"):
        prepared(source)
    assert not (tmp_path / "ran").exists()
