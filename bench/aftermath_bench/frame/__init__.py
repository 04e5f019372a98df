"""What post-processing adds to a frame, with a model running on the GPU."""
