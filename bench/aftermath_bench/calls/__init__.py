"""Whole calls: what a caller waits for, beside an empty handler and beside doing the work itself."""
