"""Profiling and autotuning."""
