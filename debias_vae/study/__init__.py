"""The paper's study: its data sets, its grid of runs, Table 1 and the figures."""
