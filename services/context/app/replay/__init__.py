"""Replays logged conversations through PrepareChat, to see what options would do to the bill.

`formats` picks a reader for a file, which gives `Recording`s as it goes. `trials` prepares their
requests, `comparing` prices both sides, and `advice` chooses among thresholds.
"""
