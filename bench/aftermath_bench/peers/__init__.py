"""What users run today. All of it needs PyTorch, which holds the inputs."""
