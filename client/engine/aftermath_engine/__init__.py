"""The compiled part of `aftermath.Engine`. Nothing in it is public."""
