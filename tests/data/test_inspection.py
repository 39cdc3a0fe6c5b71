"""`reprotrain inspect`, and its contact sheet."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from reprotrain.cli.main import main
from reprotrain.data import inspection
from reprotrain.data.contact_sheet import draw_contact_sheet
from reprotrain.data.request import DataRequest
from tests.processes import run
from tests.sources import SAMPLES, image_bytes, laid_out, listed, write_files

COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}


def colours_in(sheet):
    return {colour for _, colour in sheet.getcolors(2**20)}


def test_it_says_how_a_source_is_read_without_tensorflow(tmp_path):
    table = listed("p{n},{label},{split}", "id,breed,split").replace("cat", "chèvre")
    files = laid_out("images/p{n}.jpg") | {"labels.csv": table.encode("cp1252")}
    write_files(tmp_path / "pets", files | {"images/p12.jpg": files["images/p0.jpg"]})
    script = "import sys; sys.modules['tensorflow'] = None; import reprotrain.__main__"
    printed = run([sys.executable, "-c", script, "inspect", "pets", "--sheet", "a.png"], tmp_path)
    for expected in (
        "format: table, since the images are listed in labels.csv, with labels from 'breed'",
        "labels.csv is read in the encoding cp1252",
        "chèvre 4 2",
        "Sizes: all 8 x 8",
        "1 in validation that are also trained on",
        "one of 6 images is worth 16.7 points",
    ):
        assert expected in " ".join(printed.split())
    assert Image.open(tmp_path / "a.png").height > 3 * 96


def test_a_broken_image_is_named_and_fails_the_command(tmp_path, capsys):
    source = write_files(tmp_path, laid_out("{split}/{label}/{n}.jpg") | {"val/cat/x.jpg": ""})
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", str(source), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["skipped_images"], found["class_sizes"]["validation"]) == (1, [2, 2, 2])
    assert "x.jpg is unreadable" in found["warnings"][0]
    main(["inspect", str(source), "--skip-broken"])


def test_a_large_source_is_counted_whole_with_its_leak(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_IMAGES", 5)
    monkeypatch.setattr(inspection, "_LEAST_OF_A_CLASS", 0)
    files = laid_out("train/{label}/{n}.jpg") | laid_out("val/{label}/x{n}.jpg", SAMPLES[:12])
    files |= laid_out("val/{label}/{n}.jpg", [(n + 20, c, s) for n, c, s in SAMPLES[12:]])
    request = DataRequest(data_dir=str(write_files(tmp_path, files)))
    with inspection.inspect_source(request) as found:
        assert found.class_sizes == {"train": (6, 6, 6), "validation": (6, 6, 6)}
        assert (found.sizes.total(), found.leaked_images) == (10, 12)
        assert found.warnings[-1].startswith("12 of 18 validation images")
    with inspection.inspect_source(request, everything=True) as found:
        assert (found.sizes.total(), found.leaked_images) == (36, 12)


def test_the_sheet_has_a_row_for_each_class_and_view(read):
    store = read(
        {
            f"{split}/{name}/1.png": image_bytes(np.full((8, 8, 3), colour, np.uint8), "PNG")
            for name, colour in COLOURS.items()
            for split in ("train", "val")
        }
    )

    def green(store, split, positions):
        return [Image.new("RGB", (4, 4), "lime")] * len(positions)

    sheet = draw_contact_sheet(store, {"as fed": green})
    rows = [sheet.crop((0, top, sheet.width, top + 1)) for top in range(70, sheet.height, 100)]
    wanted = [COLOURS["blue"], (0, 255, 0), COLOURS["red"], (0, 255, 0)]
    assert [colours_in(row) & set(wanted) for row in rows] == [{colour} for colour in wanted]
