"""From what a builder generates to a finished store."""
