"""A config in the making, and its text: TOML with a comment for each guess."""

import tomllib
from dataclasses import dataclass, field
from typing import Any

import tomlkit
from tomlkit.items import Table

from stream_nb.errors import printable
from stream_nb.settings import Settings
from stream_nb.settings.loading import validate_settings
from stream_nb.sources.infer.features import Guess

Keys = dict[str, Any]

_ENCODER = 'encoder = "Xenova/all-MiniLM-L6-v2"'
_CLASSES = """\
# To get answers before the first label, list all your classes. "" uses the name.
# [classes]
# card_arrival = "my card has not arrived"
# lost_card = ""
"""
_NOTES = {
    "source.columns": "The file has no header. Rename these as you like, here and below.",
    "source.skip_lines": "Lines above the table.",
    "source.sheet": "The workbook has others.",
    "source.missing": "Cells that mean no value.",
    "source.order": 'In the file, time often goes back. "stored" would keep its order.',
    "source.time_format": "As the dates in the sample show.",
    "events.envelope": "Each record has this around its data.",
    "events.time_unit": "The time is a date written as one number.",
    "labels.same_id": "A row that comes again is a new version of the same event.",
    "labels.window": "Long enough for the sample's latest label to find its event.",
    "kafka.input": "A worker reads each file's records from the topic of its name.",
}


@dataclass
class ProposedConfig:
    heading: list[str]
    sections: dict[str, Keys]  # such as "source" and "events", in the order of the text
    inputs: dict[str, Keys] = field(default_factory=dict)
    declared: dict[str, Keys] = field(default_factory=dict)  # the user's own features
    guessed: dict[str, Guess] = field(default_factory=dict)
    # By section or by section.key, where they differ from the usual ones.
    notes: dict[str, list[str]] = field(default_factory=dict)
    encodable: str | None = None  # the feature for which an encoder would pay
    labelled: bool = True

    @property
    def types(self) -> dict[str, str | None]:
        """Returns each feature's type, which is None if it is left undeclared."""
        guessed = {name: guess.type for name, guess in self.guessed.items()}
        return guessed | {name: keys.get("type") for name, keys in self.declared.items()}

    @property
    def has_vectors(self) -> bool:
        return "vector" in self.types.values()

    def settings(self) -> Settings:
        """Reads the settings back from the text, so that what is tried is what is written."""
        return validate_settings(tomllib.loads(self.text()))

    def text(self) -> str:
        blocks = ["".join(f"# {printable(line)}\n" for line in self.heading)]
        for name, keys in self.sections.items():
            if keys or name in self.notes:
                blocks.append(tomlkit.dumps({name: self._table(name, keys)}))
        for name, keys in self.inputs.items():
            blocks.append(tomlkit.dumps({"inputs": {name: self._table(f"inputs.{name}", keys)}}))
        for name, keys in self.declared.items():
            blocks.append(self._feature(name, self._table("", keys)))
        for name, guess in self.guessed.items():
            if guess.type:
                table = self._table("", guess.keys)
                table["type"].comment(printable(guess.reason))
                blocks.append(self._feature(name, table))
        if rest := [
            f"  {name}: {guess.reason}" for name, guess in self.guessed.items() if not guess.type
        ]:
            lines = (
                "These are best left undeclared, and typed by their values.",
                'If a number is really a code, give it type = "category".',
                *rest,
            )
            blocks.append("".join(f"# {printable(line)}\n" for line in lines))
        return "\n".join(blocks if self.labelled else [*blocks, _CLASSES])

    def _feature(self, name: str, table: Table) -> str:
        if name == self.encodable:
            table.add(tomlkit.comment(_ENCODER))
        return tomlkit.dumps({"features": {name: table}})

    def _table(self, section: str, keys: Keys) -> Table:
        table = tomlkit.table()
        for key, value in keys.items():
            path = f"{section}.{key}"
            for line in self.notes.get(path, [_NOTES[path]] if path in _NOTES else []):
                table.add(tomlkit.comment(printable(line)))
            if isinstance(value, dict):
                table[key] = tomlkit.inline_table()
                table[key].update(value)
            else:
                table[key] = value
        for line in self.notes.get(section, ()):
            table.add(tomlkit.comment(printable(line)))
        return table
