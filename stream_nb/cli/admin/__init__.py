"""Commands that look at or change a live group, from outside it."""
