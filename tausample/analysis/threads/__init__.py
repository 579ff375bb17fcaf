"""How the threads of a process share their work: OpenMP's regions, pools of threads, and locks."""
