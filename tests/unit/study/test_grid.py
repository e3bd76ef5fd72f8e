from debias_vae.study import grid
from debias_vae.study.settings import load_study


def test_paper_config_generates_the_papers_grid():
    study, config = load_study("paper")
    cells = grid.generate_cells(study, config, study.data_sets)
    assert sum(len(cell.seeds) for cell in cells if cell.kind == "corrected") == 9 * 3 * 2
    assert (config.epochs, config.num_samples, config.get_filter_count(3)) == (1000, 100, 64)
