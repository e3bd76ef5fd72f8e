"""The commands. Each module defines its flags and makes one call into the library."""
