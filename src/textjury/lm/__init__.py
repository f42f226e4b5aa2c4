"""Language models: train one on plain text or load one, then generate, fill in masks or score text."""

import textjury.nn  # noqa: F401  (first, so that a missing torch gets its install command)
from textjury.lm.fitting import TrainingInterrupted, train
from textjury.lm.loading import load
from textjury.lm.model import Guess, LanguageModel
from textjury.lm.scoring import Score

__all__ = ["Guess", "LanguageModel", "Score", "TrainingInterrupted", "load", "train"]
