"""Tokens, vocabulary, padding and n-gram features."""

from textjury.text.ragged import Ragged
from textjury.text.tokens import Corpus, tokenise
from textjury.text.vocabulary import PADDING, START, UNKNOWN, Vocabulary

__all__ = ["PADDING", "START", "UNKNOWN", "Corpus", "Ragged", "Vocabulary", "tokenise"]
