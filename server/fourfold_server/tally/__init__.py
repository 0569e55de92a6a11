"""What is counted. Tallies add, and every answer is a function of their sum."""
