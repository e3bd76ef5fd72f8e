"""The provenance in a job's outputs, and `score --summary`."""

import collections
import datetime
import json
import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import debias_vae
from debias_vae.jobs.scoring import score_to_file
from tests.support.commands import run_cli
from tests.support.images import write_pngs

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")

PROVENANCE_KEYS = ["detector_digest", "alpha", "fdr", "date", "package_version"]


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def read_provenance(path):
    return parse_strict_json(pq.read_schema(path).metadata[b"debias_vae"])


def run_job(detector, images, directory, **keywords):
    """Return the JSON summary and the drift warnings of a job."""
    path = directory / "summary.json"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", debias_vae.Notice)
        score_to_file(detector, images, directory / "out.parquet", summary=path, **keywords)
    messages = [str(x.message) for x in caught if x.category is debias_vae.Notice]
    drift_warnings = [text for text in messages if "drifted" in text or "Most images" in text]
    return parse_strict_json(path.read_text()), drift_warnings


def test_all_outputs_of_the_command_agree_under_fdr(workdir, detector, images, bucket, tmp_path):
    paths = write_pngs(tmp_path / "images", [*images["fashion_test"][:50], *images["mnist"][:20]])
    paths[1].write_bytes(b"")
    out, report = tmp_path / "out.parquet", tmp_path / "report.html"
    inputs = ["--workdir", workdir, "--data", tmp_path / "images", "--fdr=0.2137"]
    outputs = ["--out", out, "--report", report, "--summary=gs://bucket/summary.json"]
    start = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    run_cli("score", *inputs, *outputs, status=3)
    summary = parse_strict_json(bucket.objects["summary.json"][0])

    rows = [row for row in pq.read_table(out).to_pylist() if not row["error"]]
    p_values = np.array([row["p_value"] for row in rows])
    is_flagged = stats.false_discovery_control(p_values) <= 0.2137
    alpha = p_values[is_flagged].max()
    expected = [detector.digest, alpha, 0.2137, summary["date"], debias_vae.__version__]
    assert read_provenance(out) == dict(zip(PROVENANCE_KEYS, expected, strict=True))
    assert [summary[key] for key in PROVENANCE_KEYS] == expected
    date = datetime.datetime.fromisoformat(summary["date"])
    assert start <= date <= datetime.datetime.now(datetime.UTC)
    assert summary["counts"] == {
        "images": 70,
        "scored": 69,
        "unreadable": 1,
        "flagged": is_flagged.sum(),
        "expected_false_alarms": pytest.approx(69 * alpha),
        "flagged_by_reason": collections.Counter(row["reason"] for row in rows if row["outlier"]),
    }
    assert not summary["drift"]["detected"] and summary["drift"]["p_value"] > 0.01
    header = report.read_text().partition('id="provenance"')[2].partition("</p>")[0]
    for value in expected:
        assert (f"{value:g}" if isinstance(value, float) else value) in header
    assert f"Digest:         {detector.digest}\n" in run_cli("inspect", "--workdir", workdir).stdout


@pytest.mark.parametrize("rule", [{}, {"alpha": 0.2}, {"fdr": 0.1}])
def test_drift_agrees_with_the_warning_under_any_rule(detector, images, tmp_path, rule):
    summary, messages = run_job(detector, images["mnist"][:64], tmp_path, **rule)
    drift = summary["drift"]
    assert (drift["detected"], drift["causes"]) == (True, ["few_inliers"])
    assert [text[:10] for text in messages] == ["Hardly any"]
    assert drift["statistic"] > 0.9 and drift["p_value"] < 1e-6
    summary, messages = run_job(detector, images["fashion_test"][:64], tmp_path, **rule)
    assert (summary["drift"]["detected"], summary["drift"]["causes"], messages) == (False, [], [])
    assert abs(summary["drift"]["statistic"]) < 0.4
    default_alpha = 0 if "fdr" in rule else detector.calibration.default_alpha
    assert summary["alpha"] == rule.get("alpha", default_alpha)


def test_values_that_were_not_computed_are_null(detector, images, tmp_path):
    dark_images = images["fashion_test"][:16] // 8
    summary, messages = run_job(detector, dark_images, tmp_path, scores=["log_likelihood"])
    assert summary["alpha"] is read_provenance(tmp_path / "out.parquet")["alpha"] is None
    assert list(summary["counts"].values()) == [16, 16, 0, None, None, None]
    assert list(summary["drift"].values()) == [True, ["darker"], None, None]
    assert len(messages) == 1
    summary, _ = run_job(detector, [b"not an image"], tmp_path)
    assert list(summary["counts"].values()) == [1, 0, 1, 0, 0, {}]
    assert list(summary["drift"].values()) == [False, [], None, None]


def test_the_summary_on_stdout(detector, images, tmp_path, capfd):
    score_to_file(detector, images["fashion_test"][:5], tmp_path / "out.csv", summary="-")
    assert parse_strict_json(capfd.readouterr().out)["counts"]["images"] == 5


def test_an_invalid_summary_path_is_refused_before_scoring(
    workdir, detector, images, tmp_path, monkeypatch
):
    monkeypatch.setattr("debias_vae.inference.batching.score_source", pytest.fail)
    np.save(data := tmp_path / "data.npy", images["fashion_test"][:2])
    (tmp_path / "link.json").symlink_to(data)
    for summary, message in {
        tmp_path / "summary.txt": "suffix",
        tmp_path / "flagged.json": "would overwrite",
        tmp_path / "link.json": "would overwrite the input",
        data / "summary.json": "Cannot",
        workdir / "debias_vae.json": "reserved",
        "-": "both be stdout",
    }.items():
        with pytest.raises(debias_vae.UserError, match=message):
            score_to_file(detector, data, "-", flagged=tmp_path / "flagged.json", summary=summary)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npy", "link.json"]


def test_an_output_that_cannot_be_replaced_keeps_the_old_summary(detector, images, tmp_path):
    def generate_images():
        yield from images["fashion_test"][:2]
        (tmp_path / "out.csv" / "entry").mkdir(parents=True)

    (summary := tmp_path / "summary.json").write_text("{}")
    with pytest.raises(debias_vae.UserError, match=r"out\.csv"):
        score_to_file(detector, generate_images(), tmp_path / "out.csv", summary=summary)
    assert summary.read_text() == "{}"


def test_beam_shards_hold_the_provenance(workdir, detector, images, tmp_path):
    beam = pytest.importorskip("debias_vae.jobs.beam")
    out = str(tmp_path / "out.parquet")
    beam.score_to_shards(str(workdir), images["fashion_test"][:2], out, alpha=0.2)
    (shard,) = tmp_path.iterdir()
    provenance = read_provenance(shard)
    assert list(provenance) == PROVENANCE_KEYS
    assert (provenance["detector_digest"], provenance["alpha"]) == (detector.digest, 0.2)
    with pytest.raises(debias_vae.UserError, match=f"digest {detector.digest}, expected"):
        beam.DetectorHandler(workdir, digest=detector.calibrate(alpha=0.2).digest).load_model()
