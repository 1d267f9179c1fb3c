"""Masking titled names, phone numbers and e-mail addresses in English reports, which may be all capitals."""

import re

_EMAIL = re.compile(r"[\w.+'-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[A-Za-z]{2,}\b", re.ASCII)
_PHONE = re.compile(
    r"(?<![\d$])(?:\+?1[-. ])?(?:\(\d{3}\)[- ]?|[2-9]\d\d[-./ ] ?)[2-9]\d\d(?:-+|[. ])\d{4}(?!-?\d)"
    r"|\b1-8\d\d-[A-Z\d][A-Z\d-]{6,}",
    re.ASCII,
)
# Seven digits, or ten in a row, are more often a part or a ticket.
_ANNOUNCED_PHONE = re.compile(
    r"(?i)\b((?:(?:tele)?phone|tel|cell|fax)\b[^\d;,]{1,12})\d{3}[-. ]?(?:\d{3})?\d{4}\b"
)

# Capitals do not show where a name ends, so it takes a second word unless that is plainly none, and a third
# that ends a clause.
_NO_NAME = (
    "A ABOUT AFTER ALSO AN AND AROUND AS AT BEFORE BUT BY CALL CONTACT DID FOR FOUND FROM HAD HAS HE IN IS IT OF ON OR "
    "SAID SAW SHE THAT THE THEN THIS TO TOLD TOOK WAS WENT WERE WHEN WHERE WHO WITH WOULD"
)
_WORD = rf"(?!(?i:{_NO_NAME.replace(' ', '|')})\b|[A-Z]{{4,}}ED\b)[A-Z](?:[A-Za-z]|[-'](?![Ss]\b)[A-Z])+"
_INITIALS = r"(?:[A-Z]\. ?|[B-Z] )*"
_NAME = rf"{_INITIALS}{_WORD}(?: {_INITIALS}{_WORD}(?: {_WORD}(?=[,.)]| \())?)?"
# Without its stop, MS is Mississippi and DR a drive. Among small letters, MR is magnetic resonance.
_TITLE = r"(?:MRS?|MS|DR|PROF)\. ?|(?:Mrs?|Ms|Dr|Prof|Miss)\b\.? ?"
_TITLED = re.compile(rf"\b(?:{_TITLE}){_NAME}", re.ASCII)
_TITLED_IN_CAPITALS = re.compile(rf"\b(?:{_TITLE}|MRS?,? ){_NAME}", re.ASCII)
_CONTACT = re.compile(rf"\b{_NAME}(?=(?: AT | at | @ | ?- ?| )\[PHONE\])", re.ASCII)


def masked(text: str) -> str:
    """`text`, whose spaces are single, with [EMAIL], [PHONE] and [NAME]. A name just before a number goes too."""
    if "@" in text:
        text = _EMAIL.sub("[EMAIL]", text)
    text = _ANNOUNCED_PHONE.sub(r"\1[PHONE]", _PHONE.sub("[PHONE]", text))
    text = (_TITLED_IN_CAPITALS if text.isupper() else _TITLED).sub("[NAME]", text)
    return _CONTACT.sub("[NAME]", text) if "[PHONE]" in text else text
