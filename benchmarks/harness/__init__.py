"""Options, data, timing and tables for the suites, and every use of the package's internals."""
