"""One module for each subject of the table, which finds them all."""
