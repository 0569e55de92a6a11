"""The id index: for each id its records, in sorted runs that never change once written.

A commit appends one run. An id that is written again has all its records in the new run, and the
newest run wins. Runs are merged in the background, so that there are only ever a few dozen.
"""
