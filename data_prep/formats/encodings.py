"""Finds a text file's encoding."""

import codecs
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats import streams
from data_prep.formats.batch import check_rows
from data_prep.notes import Notes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LATIN = "abcdefghijklmnopqrstuvwxyz"
_WESTERN = [
    _LATIN + extra
    for extra in ("àâçéèêëîïôùûüœ", "äöüßé", "áéíñóúüºª", "àèéìòù", "áâãàçéêíóôõúºª", "åäöæøé", "áðéíóúýþæö")
]
_CENTRAL = [
    _LATIN + extra for extra in ("áäčďéěíľňóôöřšťúůüýž", "ąćęłńóśźż", "áéíóöőúüű", "čćđšž", "ăâîşţ", "äöüßé")
]
# General detectors often take Czech and Slovak for Western text, so the likely code pages are judged here:
# the right one spells the file's words in the alphabet of a single language.
_ALPHABETS = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859-2": _CENTRAL,
    "cp852": _CENTRAL,
    "mac-roman": _WESTERN,
    "cp1254": [_LATIN + "çğıöşüâ\u0307"],
    "cp1251": ["абвгдеёжзийклмнопрстуфхцчшщъыьэюяіїєґ"],
}
_RARE_PAGES = ("cp852", "mac-roman")
_SIGNS = "‘’‚“”„–—…•«»€£°§©®™´¡¿×½\xa0"


def detect(path: Path, typed: str | None, notes: Notes) -> str:
    with streams.open_bytes(path) as stream:
        head = stream.read(4096)
    encoding = typed or next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if encoding in (None, "utf-16") and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 20 + 4 * min(even, odd):
            encoding = "utf-16-be" if even > odd else "utf-16-le"
    if encoding is None and len(re.findall(rb"[\x00-\x08\x0e-\x19]", head)) > 4 + len(head) / 50:
        raise DataError("it is not text, Parquet, Arrow or xlsx")
    line = _first_bad_line(path, encoding or "utf-8")
    if line is None:
        return encoding or "utf-8"
    if encoding is not None:
        raise DataError(f"line {line} is not valid {encoding}; set `encoding` to the one it was saved in")
    encoding = _code_page(path, line)
    notes.add(f"{path.name} is not UTF-8, and was read as {encoding}; `encoding` overrides that.")
    return encoding


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line, unbroken = 1, 0
    try:
        for block in streams.blocks(path, limits.FILE_BYTES):
            text = decoder.decode(block)
            line += text.count("\n")
            unbroken = 0 if "\n" in text else unbroken + len(block)
            check_rows(line - 1)
            streams.check_size(unbroken, limits.DOCUMENT_BYTES)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _code_page(path: Path, line: int) -> str:
    whole = streams.lines(path, "latin-1", limits.DOCUMENT_BYTES)
    sample = list(islice((text[:200_000].encode("latin-1") for _, text in whole if not text.isascii()), 2000))
    words = Counter(word for text in sample for word in re.findall(rb"[A-Za-z\x80-\xff]+", text))
    words = Counter({word: count for word, count in words.most_common() if not word.isascii()})
    in_utf8 = sum(count for word, count in words.items() if word.decode("utf-8", "ignore").encode() == word)
    if in_utf8 > words.total() / 5:
        raise DataError(f"it is partly UTF-8, but line {line} is not; mend that line, or set `encoding`")
    common = Counter(dict(words.most_common(1000)))
    scores = {page: _fit(common, page) for page in _ALPHABETS}
    ranked = sorted(scores, key=lambda page: -scores[page])
    best = next((page for page in ranked if scores[page] >= 0.7 and not _first_bad_line(path, page)), None)
    if best is None:
        return _other_script(path, b"\n".join(sample), line)
    for rival in (page for page in ranked if scores[page] == scores[best]):
        for word in words:
            if (one := word.decode(best, "replace")) != (other := word.decode(rival, "replace")):
                raise DataError(
                    f"it is not UTF-8 (line {line}), and could be {best} ({one!r}) or {rival} ({other!r}); "
                    "set `encoding` to the right one"
                )
    return best


def _fit(words: Counter[bytes], page: str) -> float:
    """The share of words that the page spells in its best-fitting alphabet."""
    spelt: Counter[str] = Counter()
    for word, count in words.items():
        text = re.sub("[’´–—…\xa0]", "", word.decode(page, "replace")).strip(_SIGNS)
        odd_case = text not in (text.lower(), text.upper(), text.title())
        lone = len(text) == 1 and text.lower() not in "àèéåíáóвиксуяаоіз"
        spelt[text.lower()] += 0 if odd_case or lone else count
    fits = (sum(count for word, count in spelt.items() if not word.strip(abc)) for abc in _ALPHABETS[page])
    return max(fits) / words.total() * (0.9 if page in _RARE_PAGES else 1)


def _other_script(path: Path, sample: bytes, line: int) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(sample).best()
    if match is None or len(sample) < 200 or _first_bad_line(path, match.encoding):
        raise DataError(f"line {line} is not UTF-8, and the encoding is not plain to see; set `encoding`")
    return match.encoding
