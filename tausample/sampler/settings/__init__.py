"""What the user asked for, through options, TAU's variables and select files."""
