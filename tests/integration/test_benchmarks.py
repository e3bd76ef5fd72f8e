"""The entry point of the benchmarks, on a data root that the test writes."""

import re
import sys

import numpy as np
import pytest
from PIL import Image

import debias_vae
from benchmarks import __main__ as entry_point
from benchmarks.accuracy.smallest_defect import draw_defect
from benchmarks.harness import page
from benchmarks.harness.tables import Table, isolate_failures
from benchmarks.harness.timing import run_interleaved
from benchmarks.suites import PUBLISHED_SECTIONS, SUITES, load_sections
from tests.support.configs import TINY_CONFIG
from tests.support.images import write_pngs
from tests.support.paths import ROOT

MANUAL = ROOT / "docs" / "benchmarks.md"


@pytest.fixture
def run_benchmarks(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # `main` would leave it set

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, arguments)])
        entry_point.main()

    return run


def test_help_and_manual_list_every_section(run_benchmarks, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_benchmarks("--help")
    help_words = set(capsys.readouterr().out.split())
    manual = MANUAL.read_text().split("### Suites")[1].split("\n### ")[0]
    documented, suite = {}, None
    for suite_cell, section_cell in re.findall(r"^\| (?:`(\w+)` )?\| (`.*?) \|", manual, re.M):
        suite = suite_cell or suite
        documented.setdefault(suite, set()).update(re.findall(r"\w+", section_cell))
    expected = {name: {*load_sections(name)} for name in SUITES}
    assert documented == expected
    assert help_words >= {*expected}.union(*expected.values())


def test_commands_in_the_docs_name_existing_sections():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    pattern = r"python -m benchmarks ((?:[a-z]\w* ?)+)"
    commands = [match.split() for path in pages for match in re.findall(pattern, path.read_text())]
    assert commands
    for suite, *sections in commands:
        assert {*sections} <= (set() if suite == "all" else {*load_sections(suite)})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["photos", "nonsense"], "has no section 'nonsense'. Use one of accuracy, "),
        (["accuracy", "grid"], "needs --data_root"),
        (["accuracy", "grid", "--data_root", ROOT / "docs"], "mnist.npz does not exist"),
        (["release", "photos", "--release", ROOT / "docs"], "is not a checkout"),
        (["release", "--rounds", "0"], "expected a positive integer, got '0'"),
        (["all", "--release", ROOT], "needs a directory as --data_root"),
        (["photos", "no_backbone", "--write"], "has no block 'photos no_backbone'"),
    ],
)
def test_errors_name_their_cause(run_benchmarks, capsys, arguments, expected):
    with pytest.raises(SystemExit) as exit_info:
        run_benchmarks(*arguments)
    assert exit_info.value.code
    assert expected in f"{exit_info.value.code} {capsys.readouterr().err}"


def test_manual_has_a_block_for_every_published_section():
    blocks = re.findall(r"<!-- begin (\w+) (\w+) -->", MANUAL.read_text())
    assert {*PUBLISHED_SECTIONS} <= {*blocks}
    assert all(name in load_sections(suite) for suite, name in blocks)


@pytest.fixture
def mock_page(monkeypatch, tmp_path):
    """Return a page with three stale tables, and the sections, which a test can replace."""
    sections = {
        name: lambda _, name=name: Table(["Name", "x"], [[name, 0.25]], 2) for name in "abc"
    }
    published = {("photos", name): ["data_root"] for name in sections}
    monkeypatch.setattr(entry_point, "load_sections", lambda _: sections)
    monkeypatch.setattr(entry_point, "PUBLISHED_SECTIONS", published)
    names, path = ["machine", *map(" ".join, published)], tmp_path / "page.md"
    path.write_text("".join(f"Text.\n<!-- begin {x} -->\nstale\n<!-- end {x} -->\n" for x in names))
    return path, sections


@pytest.mark.parametrize(
    ("error", "expected_error", "expected_names"),
    [(KeyboardInterrupt, KeyboardInterrupt, ["a"]), (ValueError, SystemExit, ["a", "c"])],
)
def test_all_keeps_finished_tables_and_resumes(
    run_benchmarks, mock_page, tmp_path, error, expected_error, expected_names
):
    def raise_error(_):
        raise error

    path, sections = mock_page
    arguments = ["all", "--page", path, "--data_root", tmp_path, "--release", tmp_path]
    working_section, sections["b"] = sections["b"], raise_error
    with pytest.raises(expected_error):
        run_benchmarks(*arguments)
    assert re.findall(r"^\| (\w) \| 0.25 \|$", path.read_text(), re.M) == expected_names

    sections.update(a=raise_error, b=working_section)
    run_benchmarks(*arguments, "--resume")
    text = path.read_text()
    assert re.findall(r"^\| (\w) \| 0.25 \|$", text, re.M) == ["a", "b", "c"]
    assert "`python -m benchmarks photos b --data_root DIR`" in text
    assert (text.count("Text."), text.count("Measured on"), text.count("stale")) == (4, 1, 0)


def test_write_replaces_one_table_and_records_its_flags_and_machine(run_benchmarks, mock_page):
    path, _ = mock_page
    run_benchmarks("photos", "b", "--page", path)
    assert path.read_text().count("stale") == 4
    run_benchmarks("photos", "b", "--page", path, "--write", "--max_images=3", "--override=seed=1")
    assert path.read_text().count("stale") == 3
    block = page.read_block(path, "photos b")
    assert "photos b --data_root DIR --max_images 3 --override seed=1`" in block
    assert f"numpy {np.__version__}" in block


def test_failed_row_keeps_the_other_rows():
    rows = isolate_failures({"a": lambda: [["a", 1 / 0]], "b": lambda: [["b", 2]]})
    assert next(rows) == ["a", "Failed with ZeroDivisionError: division by zero"]
    assert next(rows) == ["b", 2]
    with pytest.raises(debias_vae.UserError, match="failed: a"):
        next(rows)


@pytest.mark.parametrize(("level", "expected_sign"), [(40, 1), (200, -1)])
@pytest.mark.parametrize(("width", "length"), [(8, 8), (2.5, 25)])
def test_drawn_defect_has_its_nominal_area(level, expected_sign, width, length):
    photo = Image.new("RGB", (64, 48), (level,) * 3)
    edited = np.asarray(draw_defect(photo, (30.3, 20.6), width, length, 0.7), int)
    expected_area = np.pi * width**2 / 4 + width * (length - width)
    area = (edited[..., 0] - level).sum() / 100
    assert area == pytest.approx(expected_sign * expected_area, rel=0.02)


def test_interleaved_timers_alternate_and_give_medians():
    clock = iter([1, 20, 40, 2, 9, 30]).__next__
    assert run_interleaved({"a": clock, "b": clock}, rounds=3) == {"a": 2, "b": 30}


def test_photo_suite_agrees_with_evaluate(
    run_benchmarks, pretrained_weights, capsys, tmp_path, images
):
    task, fashion = tmp_path / "photos" / "clothes", images["fashion_train"].squeeze()
    write_pngs(task / "train", fashion[:100])
    write_pngs(task / "good", fashion[100:160])
    write_pngs(task / "bad", images["mnist"].squeeze()[:40])
    overrides = TINY_CONFIG | {"backbone": "none", "steps": 4, "validations": 1}
    run_benchmarks(
        *("photos", "accuracy", "--data_root", tmp_path, "--tasks", "clothes"),
        *("--cache_directory", tmp_path / "cache"),
        *(f"--override={name}={value}" for name, value in overrides.items()),
    )

    (workdir,) = (tmp_path / "cache").glob("clothes*")
    result = debias_vae.evaluate(debias_vae.load(workdir), task / "good", task / "bad")
    points = {point.alpha: tuple(point) for point in result.operating_points["outliers"]}
    _, detected_count, _, false_alarm_count, _ = points[result.alpha]
    auroc = 100 * result.metrics["outliers"]["score"].auroc
    (row,) = re.findall(r"^\| clothes \| (.*) \|$", capsys.readouterr().out, re.M)
    expected = [auroc, 100 * detected_count / 40, false_alarm_count, 60 * result.alpha, 60]
    assert [float(cell) for cell in row.split("|")] == pytest.approx(expected, abs=0.051)
