"""Messages generated from proto/fourfold/v1 by `make proto`."""
