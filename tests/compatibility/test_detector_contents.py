"""A detector file holds no pixels, and one with invalid weights does not load."""

import dataclasses
import pathlib
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import debias_vae
from debias_vae import UserError
from debias_vae.jobs.scoring import score_to_file
from debias_vae.serialization import thumbnails
from tests.compatibility.fixtures import write_version_2_runs as fixture

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
JPEG_SIGNATURE = b"\xff\xd8\xff\xe0\x00\x10JFIF"
CAPTION = "Most similar inlier"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Return a directory with the released detector in `photos`, and its copy in `saved`."""
    directory = tmp_path_factory.mktemp("detectors")
    with zipfile.ZipFile(FIXTURES / "version_2_runs.zip") as archive:
        archive.extract("photos/detector.npz", directory)
    debias_vae.load(directory / "photos").save(directory / "saved")
    return directory


def test_a_saved_file_and_a_pickle_hold_no_jpeg(root):
    released = debias_vae.load(root / "photos")
    with np.load(root / "photos/detector.npz") as arrays:
        assert JPEG_SIGNATURE in arrays["parts/features/thumbnails"].tobytes()
    with np.load(root / "saved/detector.npz") as arrays:
        assert not [key for key in arrays if JPEG_SIGNATURE in arrays[key].tobytes()]
        # thumbnail_of holds indices into the thumbnails beside the file.
        assert [key for key in arrays if "thumbnail" in key] == ["parts/features/thumbnail_of"]
    assert JPEG_SIGNATURE not in pickle.dumps(released)
    assert pickle.loads(pickle.dumps(released)).state.thumbnails == ()
    assert debias_vae.load(root / "saved").state.thumbnails == released.state.thumbnails != ()


def write_foreign_thumbnails(path, state):
    embedding = state.scorer_states.embedding
    embedding = embedding.replace(bank=embedding.bank._replace(means=-embedding.bank.means))
    scorer_states = state.scorer_states._replace(embedding=embedding)
    with path.open("wb") as file:
        thumbnails.write_thumbnails(file, dataclasses.replace(state, scorer_states=scorer_states))


def test_invalid_thumbnails_are_ignored(root, tmp_path):
    shutil.copy(root / "saved/detector.npz", tmp_path)
    path, data = tmp_path / "thumbnails.npz", (root / "saved/thumbnails.npz").read_bytes()
    assert debias_vae.load(tmp_path).state.thumbnails == ()
    method_offset = data.rindex(b"PK\1\2") + 10  # of the last member's compression method
    overwritten = [data[:i] + b"oops" + data[i + 4 :] for i in (len(data) // 2, method_offset)]
    for damaged in (b"", data[:-100], *overwritten):
        path.write_bytes(damaged)
        assert debias_vae.load(tmp_path).state.thumbnails == ()
    write_foreign_thumbnails(path, debias_vae.load(root / "saved").state)
    assert debias_vae.load(tmp_path).state.thumbnails == ()


def test_reports_and_scores_with_and_without_thumbnails(root, tmp_path):
    shutil.copy(root / "saved/detector.npz", tmp_path)
    photos, rows = fixture.make_photos()[1][-2:], set()
    out, report = tmp_path / "rows.csv", tmp_path / "report.html"
    for workdir in (root / "photos", root / "saved", tmp_path):
        score_to_file(debias_vae.load(workdir), photos, out, report, alpha=0.1)
        assert (CAPTION in report.read_text()) == (workdir != tmp_path)
        rows.add(out.read_text())
    assert len(rows) == 1


@pytest.mark.parametrize("damage", ["nan", "shape"])
@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("version_1", "vae/"),
        ("version_2", "vae/"),
        ("version_2", "parts/networks/pose/"),
        ("version_2", "parts/networks/mixtures/"),
        ("version_2", "parts/capture/usual"),
        ("photos", "parts/features/backbone/"),
        ("photos", "parts/features/own_distances"),
        ("saved", "vae/"),
        ("saved", "parts/features/backbone/"),
    ],
)
def test_invalid_weights_are_refused_on_loading(name, prefix, damage, root, tmp_path):
    with np.load((FIXTURES if "version" in name else root) / name / "detector.npz") as archive:
        arrays = dict(archive)
    key = max((key for key in arrays if key.startswith(prefix)), key=lambda k: arrays[k].size)
    if damage == "nan":
        arrays[key].flat[-1] = np.nan
    else:
        arrays[key] = arrays[key][..., :-1]
    np.savez(tmp_path / "detector.npz", **arrays)
    cause = rf" \({key} holds NaN" if damage == "nan" else ""
    with pytest.raises(UserError, match=f"is damaged{cause}"):
        debias_vae.load(tmp_path)
