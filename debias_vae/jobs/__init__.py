"""The commands' work, from files to files. Launchers, tests and notebooks all call these."""
