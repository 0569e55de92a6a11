"""Three or more classes, or two with neither being positive, and a score for each."""
