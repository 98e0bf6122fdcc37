"""The only code that knows data frames: types, ids, labels, units and pairing."""
