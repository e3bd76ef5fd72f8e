"""`evaluate --masks` on a data set in the layout of MVTec AD."""

import json

import numpy as np
import pytest
from PIL import Image

import debias_vae
from tests.support.commands import run_cli
from tests.support.images import write_pngs
from tests.support.paths import ROOT
from tests.support.pixel_metrics import compute_reference_metrics

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


@pytest.fixture
def masks_by_kind(images, tmp_path):
    """Write the data set, and return the masks. Both kinds of defect use the same file names."""
    frames = images["fashion_test"][:24].squeeze().repeat(2, 1).repeat(3, 2)
    write_pngs(tmp_path / "test/good", frames[:8])
    masks = np.zeros((2, 8, 56, 84), bool)
    masks[0, :, 4:20, 6:30], masks[1, :, 30:50, 50:80], masks[1, :, 2:6, 2:8] = True, True, True
    for kind, clean, kind_masks in zip(("a", "b"), np.split(frames[8:], 2), masks, strict=True):
        (tmp_path / "ground_truth" / kind).mkdir(parents=True)
        paths = write_pngs(tmp_path / "test" / kind, np.where(kind_masks, 255 - clean, clean))
        for path, mask in zip(paths, kind_masks, strict=True):
            Image.fromarray(mask).save(tmp_path / "ground_truth" / kind / f"{path.stem}_mask.png")
    return {"a": list(masks[0]), "b": list(masks[1])}


def compute_expected(detector, root, masks_by_kind):
    maps = detector.explain([root / "test" / kind for kind in ("good", *masks_by_kind)])
    masks = [mask for kind_masks in masks_by_kind.values() for mask in kind_masks]
    return compute_reference_metrics(maps, [np.zeros_like(masks[0])] * 8 + masks)


def test_command_matches_the_reference(workdir, detector, images, masks_by_kind, tmp_path):
    expected = {
        f"test/{kind}": compute_expected(detector, tmp_path, {kind: masks})
        for kind, masks in masks_by_kind.items()
    }
    (tmp_path / "test/a/!unreadable.png").touch()  # needs no mask
    Image.fromarray(images["fashion_train"][0].squeeze()).save(tmp_path / "test/good/!trained.png")
    flags = ["--inliers=test/good", "--outliers=test/a", "--outliers=test/b", "--out=out.json"]
    process = run_cli(
        "evaluate", "--workdir", workdir, *flags, "--masks=ground_truth", cwd=tmp_path, status=3
    )
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["left_out"] == 1
    for name, by_score in document["outliers"].items():
        actual = by_score["score"]
        assert (actual["pixel_auroc"], actual["aupro"]) == pytest.approx(expected[name], abs=2e-4)
        assert f"AUPRO {100 * actual['aupro']:.2f}%" in process.stdout
        assert f"{100 * actual['best_f1']:10.2f}\n" in process.stdout
        assert actual.keys() - by_score["bias_corrected"].keys() == {"pixel_auroc", "aupro"}


def test_errors(detector, masks_by_kind, tmp_path):
    sets, masks = (detector, tmp_path / "test/good", tmp_path / "test/a"), tmp_path / "ground_truth"
    with pytest.raises(debias_vae.UserError, match="need the default score"):
        debias_vae.evaluate(*sets, masks=masks, scores=["bias_corrected"])
    for path in (masks / "a").iterdir():
        Image.new("L", (84, 56)).save(path)
    with pytest.raises(debias_vae.UserError, match=r"All masks of .* are empty"):
        debias_vae.evaluate(*sets, masks=masks)
    path.unlink()
    with pytest.raises(debias_vae.UserError, match=f"has no mask for .* or {path.name}"):
        debias_vae.evaluate(*sets, masks=masks)


def test_the_documented_loop_pools_the_defects(
    detector, masks_by_kind, tmp_path, monkeypatch, capsys
):
    page = (ROOT / "docs/evaluation.md").read_text("utf-8")
    (tmp_path / "mvtec/clothes/train/good").mkdir(parents=True)
    for name in ("test", "ground_truth"):
        (tmp_path / name).rename(tmp_path / "mvtec/clothes" / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(debias_vae, "fit", lambda _: detector)
    exec(page.split("```python")[1].split("```")[0], {})
    name, *values = capsys.readouterr().out.split()
    expected = compute_expected(detector, tmp_path / "mvtec" / name, masks_by_kind)
    assert list(map(float, values[2:])) == pytest.approx(expected, abs=2e-4)
