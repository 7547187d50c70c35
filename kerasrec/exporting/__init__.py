"""Writes a store back out in the formats that other tools read."""
