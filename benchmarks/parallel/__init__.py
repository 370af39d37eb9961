"""`--parallel` beside one worker, on a real broker."""
