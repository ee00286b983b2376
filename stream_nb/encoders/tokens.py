"""Cuts texts into an encoder's tokens."""

from collections.abc import Iterator, Sequence

from tokenizers import Tokenizer, Truncation

from stream_nb.encoders.files import Files

MAX_TOKENS = 128
# Far more than that many tokens of prose take up.
_MAX_CHARACTERS = 32 * MAX_TOKENS
_TEXTS_AT_ONCE = 4096


class Tokens:
    """The tokenizer, with the marks that the encoder expects before and after a text."""

    def __init__(self, files: Files) -> None:
        with files.reading(files.tokenizer):
            tokenizer = Tokenizer.from_file(files.tokenizer)
            tokenizer.padding = tokenizer.truncation = None
            compiled = tokenizer.compile()
            marks = compiled.encode("").ids
            # The marks lead up to the first place where a text makes a difference.
            pairs = enumerate(zip(marks, compiled.encode("a").ids, strict=False))
            lead = next((at for at, (mark, token) in pairs if mark != token), len(marks))
            self.count: int = max(compiled.get_vocab().values()) + 1
        self.before, self.after = marks[:lead], marks[lead:]
        self._compiled = compiled
        self._truncation = Truncation(MAX_TOKENS - len(marks))

    def of(self, texts: Sequence[str]) -> Iterator[tuple[int, list[list[int]]]]:
        """Gives the texts' own tokens in parts of bounded size, each with its first index."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = [_clean(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
            encoded = self._compiled.encode_batch(
                part, add_special_tokens=False, truncation=self._truncation
            )
            yield start, [it.ids for it in encoded]

    def spellings(self) -> list[str]:
        """Gives each token as it would be written. A mark, or an unused id, is empty."""
        known = set(self._compiled.get_vocab().values())
        return [
            self._compiled.decode([it] if it in known else []).strip() for it in range(self.count)
        ]


def _clean(text: str) -> str:
    # The tokenizer refuses lone surrogates, and some vocabularies have tokens for blanks.
    return text.lstrip()[:_MAX_CHARACTERS].encode(errors="ignore").decode().strip()
