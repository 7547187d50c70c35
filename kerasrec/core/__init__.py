"""Errors, the registry, seeds, options and files: what every other folder uses."""
