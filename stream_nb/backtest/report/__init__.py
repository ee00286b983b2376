"""A backtest as one HTML file, which needs no network and no scripts."""

from pathlib import Path

from stream_nb.backtest.report.findings import Findings
from stream_nb.backtest.summary import Summary
from stream_nb.engine.results import Result
from stream_nb.model.model import Model
from stream_nb.replacing import replacing

__all__ = ["HtmlReport"]


class HtmlReport:
    def __init__(self, model: Model) -> None:
        self._findings = Findings(model)

    def add(self, result: Result) -> None:
        """Takes each batch that counts, straight after it was processed with explanations."""
        self._findings.add(result)

    def add_training(self, result: Result) -> None:
        """Takes each batch before a holdout, for the learning curve. It needs no explanations."""
        self._findings.training.add(result.outcomes)

    def write(self, path: Path, summary: Summary) -> None:
        # Matplotlib takes half a second to import, which a log that is refused need not wait for.
        from stream_nb.backtest.report.page import render

        page = render(self._findings, summary)
        with replacing(path) as stream:
            stream.write(page.encode())
