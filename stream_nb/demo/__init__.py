"""The demo: a broker, the real worker, a paced feed and a live view, in one process.

It scores nothing itself. Its figures are the worker's, and its predictions are read from the topic.
"""
