"""A score for each class, and a set of true classes. Each class is decided on its own."""
