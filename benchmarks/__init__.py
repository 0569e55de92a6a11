"""Speed and memory targets, each measured beside its peer. All the data is simulated."""
