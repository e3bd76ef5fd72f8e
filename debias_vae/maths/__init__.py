"""Pure functions of arrays, with no dependency on networks, files or devices."""
