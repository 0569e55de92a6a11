"""What differs between kinds of monitor. Each has a folder, and `task.py` says what it provides."""
