"""What follows the models of today, from a call on `Engine` until its answer is complete."""
