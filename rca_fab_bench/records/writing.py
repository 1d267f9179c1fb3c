"""When two cells say the same, and how much one says, in any script. Every rule rests on Unicode's properties."""

import math
import unicodedata

import regex

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_NOT_WRITING = regex.compile(r"[^\p{L}\p{M}\p{N}][^\p{L}\p{N}]*")
# Only around letters: a lone mark may be a prime or an inch, and brackets around numbers an interval.
_QUOTED = regex.compile(r"[\p{Ps}\p{QMark}](?=\P{L}{0,9}\p{L})([^\p{Ps}\p{Pe}\p{QMark}]+)[\p{Pe}\p{QMark}]")
# What parts two numbers, or starts a name or a number (.NET, .5), has meaning and is passed over.
_PAUSES = regex.compile(r"(?:(?<=\d)[ \p{Term}]+(?=\d)|^\p{Term}+|\.(?=\d))(*SKIP)(*FAIL)|[ \p{Term}]")

# How many characters make a word, in scripts whose words no space marks out. The figures are those of names,
# which run longer than a sentence's words. Katakana spells out foreign words, and a stop counts as a word.
_DENSE = r"\p{Han}\p{Hiragana}\p{Hangul}\p{Yi}"
_SOUTH_EAST_ASIAN = r"\p{lb=SA}\p{Tibetan}\p{Javanese}\p{Balinese}"
_CHARACTERS_A_WORD = {
    regex.compile(rf"(?<=[{_DENSE}\p{{Katakana}}])\p{{Term}}"): 1,
    regex.compile(f"[{_DENSE}]"): 3,
    regex.compile(f"[{_SOUTH_EAST_ASIAN}]"): 6,
    regex.compile(r"(?=\p{L})\p{scx=Katakana}"): 8,
}
_LETTERS_A_WORD = 12  # so that a Chinese character says as much as four letters


def folded(cell: str) -> str:
    """`cell` without differences of letter case, Unicode form, invisible characters and runs of spaces."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell))
    return " ".join(cell.casefold().split())


def bare(text: str) -> str:
    """The letters and digits of a folded text, which its copies share."""
    return _NOT_WRITING.sub("", text)


def name_key(cell: str) -> str:
    """What the spellings of a label or site share. Spaces, quotes and stops go; C++, -1 and 1.5 keep their signs."""
    name = folded(cell)
    # A lone full stop is how statistics programs write a missing value.
    return "" if name == "." else _PAUSES.sub("", _QUOTED.sub(r"\1", name))


def words(text: str) -> int:
    """About how many words a name of this length has in English."""
    rest, unspaced = _unspaced(text, " ")
    return sum(1 for word in rest.split() if bare(word)) + math.ceil(unspaced)


def letters(text: str) -> int:
    """About how many characters `text` would take in English."""
    rest, unspaced = _unspaced(text, "")
    return len(rest) + round(_LETTERS_A_WORD * unspaced)


def _unspaced(text: str, gap: str) -> tuple[str, float]:
    """The text with `gap` for each character that spaces do not count, and the words that those make."""
    text, total = folded(text), 0.0
    for pattern, characters in _CHARACTERS_A_WORD.items():
        text, count = pattern.subn(gap, text)
        total += count / characters
    return text, total
