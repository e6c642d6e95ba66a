"""Text in any script as tokens. Saved vocabularies depend on these rules: a change needs a new `TOKENIZER_VERSION`."""

import re
import unicodedata
from functools import cache

lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

TOKENIZER_VERSION = 2

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han have no spaces; Hangul attaches particles to its words.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_CLAUSE_ENDS = frozenset(".,;:!?।。、،")
_CONTRACTED_NOT = re.compile(r"\b(?:[a-z]{2,6}n['\u2019]t|cannot)\b")
_NEGATIONS_BEFORE = frozenset(
    {"not", "no", "never", "without", "nor", "neither", "non", "nicht", "kein", "keine", "pas", "não", "niet", "не"}
)
_NEGATIONS_AFTER = frozenset({"नहीं", "नही", "değil"})
_MEANINGFUL_STOP_WORDS = _NEGATIONS_BEFORE | {"none", "nothing", "against"}
_ROMAN_NUMERALS = frozenset({"ii", "iii", "iv"})
# After these words, "a", "i" and "one" are labels, not stop words.
_CATEGORY_NOUNS = frozenset({"type", "stage", "grade", "class", "phase", "group", "level", "vitamin", "hepatitis"})
_MAX_LABEL_DIGITS = 2
_MAX_SHORT_TEXT_WORDS = 20


def tokenize(text: str) -> list[str]:
    """Words without English stop words; "not good", "type 1" and "her2+" whole; unspaced scripts as 1- and 2-grams."""
    text = _CONTRACTED_NOT.sub(" not", unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-"))
    stop_words = _get_stop_words()
    tokens: list[str] = []
    previous = negation = ""
    matches = _compile_token_pattern().findall(text)
    # A single digit or letter is mostly noise in a long text, but may be a short text's only content.
    is_short = len(matches) <= _MAX_SHORT_TEXT_WORDS
    for unspaced, word, sign, symbol in matches:
        if negation and not word:
            tokens.append(negation)
            negation = ""
        if unspaced:
            tokens += unspaced
            tokens += map(str.__add__, unspaced, unspaced[1:], strict=False)
        elif symbol:
            if symbol not in _CLAUSE_ENDS:
                tokens.append(symbol)
        elif previous in _CATEGORY_NOUNS and word in stop_words and len(word) <= len("three"):
            tokens.append(f"{previous} {word}")
        elif word in _NEGATIONS_BEFORE:
            negation = word
        elif word in _NEGATIONS_AFTER and previous:
            tokens += word, f"{previous} {word}"
        elif sign or word not in stop_words:
            is_label = len(word) == 1 or word in _ROMAN_NUMERALS or (len(word) <= _MAX_LABEL_DIGITS and word.isdigit())
            is_paired = is_label and len(previous) > 1 and previous.isalpha() and previous not in stop_words
            if is_paired:
                tokens.append(f"{previous} {word}")
            if sign:
                tokens.append(word + sign)
            if negation:
                tokens.append(f"{negation} {word}")
            elif len(word) > 1 or not word.isascii() or (is_short and not is_paired):
                tokens.append(word)
            negation = ""
        if symbol != ":":
            previous = word
    return [*tokens, negation] if negation else tokens


def count_words(text: str) -> float:
    """The approximate number of words, at two characters a word in a script without spaces."""
    return max(len(text.split()), len(_UNSPACED_CHARACTER.findall(text)) / 2)


@cache
def _get_stop_words() -> frozenset[str]:
    # The added stop words are contraction suffixes, such as the "ll" of "we'll".
    return (ENGLISH_STOP_WORDS | {"s", "t", "m", "ll", "ve"}) - _MEANINGFUL_STOP_WORDS


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    # `\w` excludes combining marks, such as the vowels of Devanagari.
    marks = "".join(
        character for character in map(chr, range(0x300, 0x2E00)) if unicodedata.category(character)[0] == "M"
    )
    letter = rf"[^\W{_UNSPACED}]"
    sign = r"(?:\+\+?|-)(?![\w-])"
    symbols = _EMOJI + re.escape("".join(sorted(_CLAUSE_ENDS)))
    return re.compile(rf"([{_UNSPACED}]+)|({letter}+(?:[{marks}]+{letter}*)*)({sign})?|([{symbols}])")
