"""Synthetic streams from a known distribution, and the split of a backtest's error on them."""

from stream_nb.backtest.simulation.split import ErrorSplit
from stream_nb.backtest.simulation.stream import Simulation, simulate

__all__ = ["ErrorSplit", "Simulation", "simulate"]
