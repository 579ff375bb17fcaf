"""What Linux, Slurm and launchers say about processes, and what those inherit."""
