"""CSV, TSV and Parquet tables."""

import pytest

from debias_vae import UserError
from debias_vae.data import sources
from tests.support.images import read_images


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("path,label\n", "{},cat\n", "utf-8"),
        ("Bilder, März;;\r\n;;\r\nGewicht;Datei;Label\r\n", "1,5;{};cat\r\n;;\r\n", "utf-8-sig"),
        ("LABEL\tFile\r\n", "cat\t{}\r\n", "utf-16"),
        ('sep=,\n"label","photo"\n', '"cat", "{}"\n', "utf-8"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, paths, header, line, encoding):
    text = header + "".join(line.format(f"d/{path.name}") for path in paths)
    text += line.format("Total")
    (table := tmp_path / "table.CSV").write_bytes(text.encode(encoding))
    assert read_images(table).ids.tolist() == [*map(str, paths)]
    assert sources.get_column(sources.open_source(table), "label") == ["cat"] * 40


def test_ambiguous_image_column_must_be_named(tmp_path, paths):
    (table := tmp_path / "t.csv").write_text(f"Photo,Mask\n{paths[0]},{paths[1]}\n")
    with pytest.raises(UserError, match="COLUMN with one of Photo, Mask"):
        read_images(table)
    with pytest.raises(UserError, match="Its columns are Photo, Mask"):
        read_images(f"{table}:label")
    assert read_images(f"{table}:mask").ids.tolist() == [str(paths[1])]
    table.write_text(f"{paths[0]},1\n{paths[1]},0\n")
    assert len(read_images(table).ids) == 2


@pytest.mark.parametrize(
    "text",
    [
        'path,note\nd/0000.png,"12 inch\nd/0001.png,second\nd/0002.png,third\n',
        'path,note\nd/0000.png,"12 inch\nd/0001.png,second\nd/0002.png,"14 inch\n',
        'path,note\nd/0000.png,"12 inch\nd/0001.png,second\nd/0002.png,14"\n',
        'note;path\n"12 inch;d/0000.png\nsecond;d/0001.png\nthird;d/0002.png\n',
        'path,note\nd/0000.png,"12 inch\n' + "d/0001.png,second\n" * 9000,
    ],
    ids=["one", "two", "paired", "before the path", "beyond the field limit"],
)
def test_an_unclosed_quote_raises_and_names_its_line(tmp_path, text):
    (table := tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=r"line 2 of .*t\.csv.*quotes"):
        sources.open_source(table)


def test_cells_with_line_breaks_and_inch_marks(tmp_path, paths):
    text = 'path,note\nd/0000.png,"scratched,\nas in 0001.png"\nd/0001.png,12" wide\n'
    (table := tmp_path / "t.csv").write_text(text)
    expected = ["scratched,\nas in 0001.png", '12" wide']
    assert sources.get_column(sources.open_source(table), "note") == expected


@pytest.mark.parametrize("title", ["", "Export 2026,\n"])
@pytest.mark.parametrize("header", ["photo", "path", "file.name", "img_224"])
@pytest.mark.parametrize("leading", [("x.cr2", "y.DNG"), ("raw/IM1", "IM0002")])
def test_leading_rows_of_unsupported_files_get_error_rows(tmp_path, paths, title, header, leading):
    rows = [f"{header},label", f"{leading[0]},image", f"{leading[1]},two", "d/0000.png,three"]
    (table := tmp_path / "t.csv").write_text(title + "\n".join(rows))
    assert read_images(table).readable.tolist() == [False, False, True]
    assert sources.get_column(sources.open_source(table), "label") == ["image", "two", "three"]


def test_a_table_without_a_header_keeps_its_leading_unsupported_files(tmp_path, paths):
    (table := tmp_path / "t.csv").write_text("x.cr2,one\nd/0000.png,two\nd/0000.png,three\n")
    assert read_images(table).ids.tolist() == ["x.cr2", str(paths[0]), str(paths[0])]


def test_accents_match_in_either_unicode_form(tmp_path, paths):
    paths[0].rename(tmp_path / "\xe9.png")
    paths[1].rename(tmp_path / "u\u0308.png")
    text = "path,label\ne\u0301.png,be\u0302te\n\xfc.png,b\xeate\n"
    (table := tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert read_images(table).readable.tolist() == [True, True]
    assert sources.get_column(sources.open_source(table), "label") == ["b\xeate"] * 2


@pytest.mark.parametrize("start", ['path,"note', 'path,note\na.cr2,"12 inch'])
def test_paired_quotes_that_start_in_a_row_without_an_image(tmp_path, start):
    (table := tmp_path / "t.csv").write_text(f'{start}\nb.png,14"\nc.png,third\n')
    with pytest.raises(UserError, match="quote is not closed"):
        sources.open_source(table)
    table.write_text('"long\nnote",path\n"scratched,\nbent",a.png\n')
    assert sources.open_source(table).length == 1
