"""How to read files."""

from stream_nb.settings.base import Section


class SourceSettings(Section):
    pass
