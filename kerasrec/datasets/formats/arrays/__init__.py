"""Arrays in memory, or in `.npz` files."""
