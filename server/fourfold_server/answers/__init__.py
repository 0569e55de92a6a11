"""From a request and the tallies that it selects to a response."""
