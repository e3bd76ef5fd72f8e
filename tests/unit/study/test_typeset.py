from debias_vae.study import typeset


def test_latex_and_markdown_escape_special_characters():
    table = [["a_b", "1 ± 2"], ["x|<y", "50%"]]
    assert r"a\_b & 1 $\pm$ 2" in typeset.format_latex(table)
    assert r"| x\|\<y | 50% |" in typeset.format_markdown(table)


def test_csv_escapes_formulas_but_not_negative_numbers():
    assert typeset.format_csv([["=a", "\t=b", "c", -1.5, None]]) == "'=a,'\t=b,c,-1.5,\n"
