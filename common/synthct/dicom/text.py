"""A header's text as bytes.

A source's own bytes are never changed, since they may not be in the character set that it states, and a planning
system knows its patients by them. Our own text must then fit in beside them.
"""

import itertools
from collections.abc import Iterable, Sequence

from pydicom.charset import ENCODINGS_TO_CODES, python_encoding

from synthct.errors import Refusal

UTF_8, LATIN_1, JAPANESE, KATAKANA = "ISO_IR 192", "ISO_IR 100", "ISO 2022 IR 87", "ISO 2022 IR 13"
ASCII = ("", "ISO_IR 6", "ISO 2022 IR 6")
STANDING_ALONE = (UTF_8, "GB18030", "GBK")
EXTENSIONS = tuple(f"ISO 2022 IR {number}" for number in (100, 101, 148, 110, 109, 144, 126, 127, 138, 166, 87, 149))


def character_set(source: str | None, has_own_bytes: bool, texts: Iterable[str]) -> list[str]:
    """The source's, if it can spell the texts. If not, UTF-8, or the source's with extensions that leave its bytes."""
    terms, letters = (source or LATIN_1).split("\\"), sorted(set("".join(texts)))
    lacking = [letter for letter in letters if _term_for(letter, terms) is None]
    if not has_own_bytes:
        return terms if not lacking and all(term in python_encoding for term in terms) else [UTF_8]
    for letter in lacking:
        if terms == ["GBK"]:
            terms = ["GB18030"]  # which reads GBK's bytes alike
        if _term_for(letter, terms) is None:
            if (extension := _term_for(letter, EXTENSIONS)) is None or terms[0] in STANDING_ALONE:
                raise Refusal(
                    f"The letter {letter!r} cannot be written beside this patient's details, which must stay in their "
                    f"character set, {source or LATIN_1}. Spell the site's settings and the options without it."
                )
            terms = [*(term.replace("ISO_IR ", "ISO 2022 IR ") for term in terms), extension]
    return terms


def encoded(text: str, terms: Sequence[str]) -> bytes:
    """pydicom's own encoding writes accents under plain ASCII, and question marks for kanji under katakana."""
    first, parts = terms[0], []
    for term, run in itertools.groupby(text, lambda letter: _term_for(letter, terms)):
        assert term is not None
        letters = "".join(run).encode(python_encoding.get(term, "ascii"))
        if term not in (first, JAPANESE):
            letters = _escape(term) + letters + _escape(first)
        elif term != first and first not in ASCII:  # Python's codec for Japanese switches there and back to ASCII
            letters += _escape(first)
        parts.append(letters)
    return b"".join(parts)


def _escape(term: str) -> bytes:
    """What switches to that set."""
    if term == KATAKANA:
        return b"\x1b(J\x1b)I"
    return b"\x1b(B" if term in ASCII or term not in python_encoding else ENCODINGS_TO_CODES[python_encoding[term]]


def _term_for(letter: str, terms: Sequence[str]) -> str | None:
    """The first of the sets that has this letter."""
    if letter.isascii():
        return terms[0]
    for term in terms:
        if term in ASCII or term not in python_encoding or term.endswith((" 159", " 58")):
            continue
        count = len(letter.encode(python_encoding[term], "ignore"))
        if count == 1 or (count == 2 and term.endswith(" 149")) or (count and term in (JAPANESE, *STANDING_ALONE)):
            return term
    return None
