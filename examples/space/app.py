"""A page where anyone types a text and sees its label, and the words that decided it."""

import os
from pathlib import Path

import gradio as gr

import textjury

MOST_CHARACTERS = 5_000
SHOWN_LABELS = 5


def build(classifier):
    def classify(text):
        text = text or ""
        if len(text) > MOST_CHARACTERS:
            raise gr.Error(f"Type at most {MOST_CHARACTERS:,} characters.")
        # The answer follows the model's thresholds, so it need not be the likeliest label.
        (answer,) = classifier.predict([text]).tolist()
        labels = answer if isinstance(answer, list) else [answer]
        said = (
            "(not sure enough to answer)" if answer is None else ", ".join(map(str, labels)) or "(no label)"
        )
        probabilities = zip(
            map(str, classifier.classes_), classifier.predict_proba([text])[0].tolist(), strict=True
        )
        pieces = classifier.explain(text).pieces()
        return said, dict(probabilities), [(piece, strength or None) for piece, strength in pieces if piece]

    return gr.Interface(
        classify,
        gr.Textbox(label="Text", lines=5, max_length=MOST_CHARACTERS),
        [
            gr.Textbox(label="Answer"),
            gr.Label(label="Probabilities", num_top_classes=SHOWN_LABELS, show_heading=False),
            gr.HighlightedText(label="Words for (red) and against (purple)"),
        ],
        title="Text classifier",
        api_name="classify",
        flagging_mode="never",  # visitors' texts are not stored
        analytics_enabled=False,
    )


if __name__ == "__main__":
    classifier = textjury.load(os.environ.get("TEXTJURY_MODEL") or Path(__file__).with_name("model"))
    classifier.explain("warm up")  # compiles the kernels before the first visitor comes
    build(classifier).queue(max_size=64).launch()
