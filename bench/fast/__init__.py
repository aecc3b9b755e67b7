"""Studies of fast links and fast hosts."""
