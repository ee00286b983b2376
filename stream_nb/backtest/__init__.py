"""The backtest: a log goes through the worker's own engine, as one partition."""
