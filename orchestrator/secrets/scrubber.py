"""Finds secrets in text, however a server has encoded them, and masks them."""

import base64
import re
from collections.abc import Iterator
from html.entities import html5

from orchestrator.model.problems import Refusal

MASK = "***"
LONGEST_SECRET = 32 * 1024
"""A secret's length is limited because each character costs kilobytes of patterns."""
_MOST_KEPT = 64
# Text is scrubbed this far past a cut, so that no secret straddles it.
_MARGIN = LONGEST_SECRET
# A secret shorter than this turns up by chance in ids and in base64.
DISTINCT_LENGTH = 8

_ENTITIES: dict[str, list[str]] = {}
for _name, _meant in html5.items():
    if _name.endswith(";"):
        _ENTITIES.setdefault(_meant, []).append(_name)
_CONTROL_LETTERS = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_BASE64_URL_SAFE = {"+": "-", "/": "_"}


def check_length(secret: str) -> None:
    if len(secret) > LONGEST_SECRET:
        raise Refusal(f"a secret may have at most {LONGEST_SECRET:,} characters")


class Scrubber:
    """Masks the secrets that were sent to one destination, including the earlier values of rotated ones."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[re.Pattern[str]]] = {}
        self._longest_first: list[str] = []
        self._uncertain: set[str] = set()

    def learn(self, secret: str, *, is_certain: bool = True) -> None:
        """Adds a secret, or marks it as recently used, so that long-expired tokens are forgotten first.

        `is_certain` is False for a cookie, which may not be a secret.
        """
        if known := self._patterns.pop(secret, None):
            self._patterns[secret] = known
            return
        self._patterns[secret] = [re.compile(each) for each in _spellings(secret)]
        if not is_certain:
            self._uncertain.add(secret)
        if len(self._patterns) > _MOST_KEPT:
            self._uncertain.discard(oldest := next(iter(self._patterns)))
            del self._patterns[oldest]
        # The longest secret is masked first, or a secret that contains another would be left half visible.
        self._longest_first = sorted(self._patterns, key=len, reverse=True)

    def finds_in(self, text: str) -> bool:
        """Whether a value certainly holds a secret."""
        if not self._patterns:
            return False
        sure = (each for each in self._patterns if len(each) >= DISTINCT_LENGTH and each not in self._uncertain)
        return any(pattern.search(text) for secret in sure for pattern in self._patterns[secret])

    def scrub(self, text: str) -> str:
        for secret in self._longest_first:
            if len(secret) <= len(text):
                for pattern in self._patterns[secret]:
                    text = pattern.sub(MASK, text)
        return text

    def scrub_and_cut(self, text: str, limit: int) -> str:
        if len(text) <= limit and not self._patterns:
            return text
        scrubbed = self.scrub(text[: limit + _MARGIN])
        if len(text) > limit + _MARGIN:
            scrubbed = scrubbed[:-_MARGIN]
        elif len(scrubbed) <= limit:
            return scrubbed
        return f"{scrubbed[:limit]} [cut]"


def _spellings(secret: str) -> Iterator[str]:
    raw = secret.encode(errors="surrogatepass")
    yield "".join(map(_character, secret.strip() or secret))
    if not secret.isascii():
        yield "".join(map(_character, raw.decode("latin-1")))
    if len(secret) < DISTINCT_LENGTH // 2:
        return
    wholly = [
        "".join(f"%{byte:02x}" for byte in raw),
        raw.hex(),
        "".join(f"\\u{ord(each):04x}" for each in secret),
        "".join(f"&#{ord(each)};" for each in secret),
        "".join(f"&#x{ord(each):x};" for each in secret),
        "\0".join(secret),
    ]
    yield "|".join(re.escape(each) for form in wholly for each in {form, re.sub("[a-f]", lambda m: m[0].upper(), form)})
    for shift in range(3):
        # Inside longer base64, the digits at either end also depend on the bytes around the secret.
        digits = base64.b64encode(bytes(shift) + raw).decode()[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        yield r"(?:\r?\n|\\n)?".join(map(_base64_digit, digits[:200])) + "".join(map(_base64_digit, digits[200:]))


def _base64_digit(digit: str) -> str:
    return f"(?:{_BASE64_URL_SAFE[digit]}|{_character(digit)})" if digit in _BASE64_URL_SAFE else digit


def _character(character: str) -> str:
    """A pattern for a character, plain or as a URL, JSON, Python, XML or HTML escapes it, once or several times."""
    if character.isascii() and character.isalnum():
        return character
    raw, units = character.encode(errors="surrogatepass"), character.encode("utf-16-be", "surrogatepass")
    names = "".join(f"|{name}" for name in _ENTITIES.get(character, ()))
    ways = [
        rf"(?:&|\\{{1,4}}u0026)(?:amp;){{0,3}}(?i:#0*{ord(character)};|#x0*{ord(character):x};{names})",
        "".join(f"%(?:25){{0,3}}(?i:{byte:02x})" for byte in raw),
        "".join(rf"\\{{1,4}}u(?i:{units[start : start + 2].hex()})" for start in range(0, len(units), 2)),
        "".join(rf"\\{{1,4}}x(?i:{byte:02x})" for byte in raw),
        rf"\\{{1,7}}{_CONTROL_LETTERS.get(character) or re.escape(character)}",
        re.escape(character),
        *([r"\+", "%2[bB]"] if character == " " else []),
    ]
    return f"(?:{'|'.join(ways)})"
