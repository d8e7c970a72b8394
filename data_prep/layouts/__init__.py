"""The exports of labelling tools. Each module knows one tool's records, and turns them into plain rows.

Its `recognises` judges a file by the first record. Its `rows` gives a row for each record, so that
predictions line up with the file; one that is not to be used has no label.
"""
