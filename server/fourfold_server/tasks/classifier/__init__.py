"""What binary and multi-class monitors share: a row has one true class and one decision."""
