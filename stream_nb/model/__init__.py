"""Count tables, calibration and decisions.

A batch is a list of ordered steps: score this, learn that, unlearn it. Each table makes one
sequential pass over the steps, so a batch's size never changes an answer.
"""
