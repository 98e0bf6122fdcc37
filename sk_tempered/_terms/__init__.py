"""What a linear model makes of a table's columns: table -> terms -> design."""
