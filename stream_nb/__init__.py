"""Naive Bayes classification of streams."""
