"""From batches to committed counts: validation, the label join, group commit and upkeep."""
