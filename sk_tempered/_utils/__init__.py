"""Small helpers that every family shares."""
