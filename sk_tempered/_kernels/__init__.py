"""Compiled inner loops. Arrays in, arrays out; nothing here knows scikit-learn."""
