import os
import pathlib

import numpy as np
import pytest
from PIL import Image

from debias_vae import UserError
from debias_vae.data.output_paths import validate_outputs

SPELLINGS = ["same", "absolute", "home", "parent", "symlink", "directory link", "hard link", "url"]


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("data/m.csv", "data/list.txt", "run/debias_vae.json", "run/checkpoints/vae/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    np.savez("run/detector.npz", x=0)
    for name, image_format in [("a.png", "PNG"), ("IM1", "JPEG"), ("scan.dat", "TIFF")]:
        Image.new("L", (8, 8)).save(f"data/{name}", image_format)


def respell(path, spelling):
    absolute = os.path.abspath(path)
    os.symlink(absolute, "symlink")
    os.symlink(os.path.dirname(absolute), "linked")
    if os.path.exists(path):
        os.link(path, "hard_link")
    return {
        "same": path,
        "absolute": pathlib.Path(absolute),
        "home": f"~/{path}",
        "parent": f"run/..//./{path}",
        "symlink": "symlink",
        "directory link": f"linked/{os.path.basename(path)}",
        "hard link": "hard_link",
        "url": f"file://{absolute}",
    }[spelling]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("inputs", "path"),
    [
        ("data/m.csv", "data/m.csv"),
        ("data/m.csv:a:b", "data/m.csv"),
        ("data/*.csv:path", "data/m.csv"),
        (["noise", [pathlib.Path("~/data/list.txt")]], "data/list.txt"),
        ("data", "data/a.png"),
        ("data/list.txt", "data/IM1"),
        ("data/list.txt", "data/scan.dat"),
        ("noise", "run/detector.npz"),
        ("noise", "run/debias_vae.json"),
    ],
)
def test_an_input_is_refused_in_any_spelling(inputs, path, spelling):
    with pytest.raises(UserError, match=r"^flagged=.*Choose another path"):
        validate_outputs({"flagged": respell(path, spelling)}, inputs=inputs, workdir="run")


@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if name != "hard link"])
def test_two_outputs_that_do_not_exist_yet_must_differ(spelling):
    with pytest.raises(UserError, match=r"out=data/new\.csv would overwrite flagged="):
        validate_outputs({"out": "data/new.csv", "flagged": respell("data/new.csv", spelling)})


@pytest.mark.parametrize(
    "name", ["skipped.txt", "thumbnails.npz", "excluded/x", "checkpoints/vae/x", "kept_1f/x"]
)
@pytest.mark.parametrize(("directory", "workdir"), [("run", None), ("new", "./new/")])
def test_the_files_of_any_workdir_are_reserved(name, directory, workdir):
    with pytest.raises(UserError, match="reserved for a workdir"):
        validate_outputs({"out": f"{directory}/{name}"}, workdir=workdir)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"out": "-", "flagged": "-"}, {}, "both be stdout"),
        ({"out": "o.csv"}, {"maps": "o.csv/maps"}, "would overwrite maps="),
        ({"flagged": "new"}, {"workdir": "new"}, "would overwrite workdir="),
        ({}, {"maps": "run/checkpoints"}, "reserved for a workdir"),
        ({}, {"inputs": "w/skipped.txt", "workdir": "w", "trains": True}, "the input w/skipped"),
        ({"flagged": "run"}, {}, "Name a regular file"),
        ({"flagged": "pipe"}, {}, "Name a regular file"),
    ],
)
def test_other_conflicts(files, options, message):
    os.mkfifo("pipe")
    with pytest.raises(UserError, match=message):
        validate_outputs(files, **options)


@pytest.mark.parametrize("contents", [b"id\n", b"PAR1\0", "id".encode("utf-16"), b"BMW/1.png\n"])
@pytest.mark.parametrize("path", ["data/scores.csv", "run/scores.csv", "logs/scores.csv"])
def test_an_earlier_output_may_be_replaced(path, contents):
    os.mkdir("logs")
    np.savez("detector.npz", x=0)
    pathlib.Path(path).write_bytes(contents)
    inputs = ["data", "data/*", "data/m.csv"]
    assert validate_outputs({"out": path}, "data", inputs=inputs, workdir=".") is None
