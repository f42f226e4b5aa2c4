"""The quick peers, as an expert would set them up."""

import re
import tempfile
from pathlib import Path

import numpy as np
from joblib import cpu_count

_APART = {True: re.compile(r"([^\w\s'])"), False: re.compile(r"([^\w\s']|[\u3400-\u9fff])")}  # by isascii


def fasttext_tokens(texts):
    """Lower case, with punctuation and Han characters set apart. Polars is the fastest way to hand."""
    import polars

    spaced = polars.Series(texts).str.to_lowercase().str.replace_all(r"[^\w\s']|\p{Han}", " $0 ")
    return spaced.str.replace_all("\n", " ", literal=True).to_list()


class FastText:
    def __init__(self, **settings):
        self.settings = {"wordNgrams": 2, "dim": 10, "epoch": 5, "lr": 0.5, "thread": cpu_count()} | settings

    def fit(self, texts, labels):
        import fasttext

        self.classes, numbers = np.unique(labels, return_inverse=True)
        lines = [
            f"__label__{number} {text}\n"
            for number, text in zip(numbers, fasttext_tokens(texts), strict=True)
        ]
        np.random.default_rng(0).shuffle(lines)  # it reads in order, so sorted rows would ruin it
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.txt")
            path.write_text("".join(lines), "utf-8")
            self.model = fasttext.train_supervised(str(path), verbose=0, **self.settings)
        return self

    def predict(self, texts):
        if len(texts) == 1:  # Polars would cost more than the prediction
            lines = [" ".join(_APART[texts[0].isascii()].split(texts[0].lower()))]
        else:
            lines = fasttext_tokens(texts)
        found, _ = self.model.predict(lines)
        return self.classes[[int(labels[0].removeprefix("__label__")) for labels in found]]


class Omikuji:
    """A label tree with its defaults, on TF-IDF bigrams. Each text has a list of labels."""

    def fit(self, texts, labels):
        import omikuji

        self.classes_, self.features = np.unique(np.concatenate(labels)), word_tfidf()
        x, numbers = self.features.fit_transform(texts), {name: at for at, name in enumerate(self.classes_)}
        x.sort_indices()
        lines = [f"{x.shape[0]} {x.shape[1]} {len(numbers)}"]
        for own, first, stop in zip(labels, x.indptr, x.indptr[1:], strict=False):
            pairs = map(
                "{}:{:.5f}".format, x.indices[first:stop].tolist(), x.data[first:stop].tolist(), strict=True
            )
            lines.append(" ".join([",".join(str(numbers[name]) for name in own), *pairs]))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.txt").write_text("\n".join(lines) + "\n")
            self.model = omikuji.Model.train_on_data(str(Path(folder, "train.txt")))
        return self

    def predict_proba(self, texts):
        scores = np.zeros((len(texts), len(self.classes_)))
        for own, row in zip(scores, self.features.transform(texts), strict=True):
            for label, score in self.model.predict(zip(row.indices, row.data, strict=True)):
                own[label] = score
        return scores


def word_tfidf():
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32)


def both_tfidf():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, dtype=np.float32)
    return make_union(word_tfidf(), characters)


def tfidf_svm(features=word_tfidf):
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    return make_pipeline(features(), LinearSVC())


def tuned_tfidf_svm(texts, labels, test_texts):
    """Choose among three values of C on held-out rows, refit, and predict."""
    from sklearn.model_selection import train_test_split
    from sklearn.svm import LinearSVC

    features = word_tfidf()
    x = features.fit_transform(texts)
    train_x, valid_x, train_y, valid_y = train_test_split(x, labels, test_size=0.15, random_state=0)
    best = max((0.3, 1.0, 3.0), key=lambda c: LinearSVC(C=c).fit(train_x, train_y).score(valid_x, valid_y))
    return LinearSVC(C=best).fit(x, labels).predict(features.transform(test_texts))


def naive_bayes_svm(texts, labels, test_texts):
    """Two classes: present 1- to 3-grams, scaled by their log count ratios."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    features = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=2, token_pattern=r"[\w']+|[^\w\s]")
    x, labels = features.fit_transform(texts), np.array(labels)
    p, q = (1 + np.asarray(x[mask].sum(axis=0)) for mask in (labels == labels[0], labels != labels[0]))
    ratios = np.log(p / p.sum() / (q / q.sum()))
    model = LogisticRegression(solver="liblinear", dual=True, max_iter=300).fit(
        x.multiply(ratios).tocsr(), labels
    )
    return model.predict(features.transform(test_texts).multiply(ratios).tocsr())


def balanced_logistic(train, valid, test_texts):
    """Several labels a row, as 0/1 matrices: a balanced regression a label, thresholds from validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import precision_recall_curve

    features = word_tfidf()
    x = features.fit_transform(train[0])
    valid_x, test_x = features.transform(valid[0]), features.transform(test_texts)
    columns = []
    for y, valid_y in zip(train[1].T, valid[1].T, strict=True):
        model = LogisticRegression(class_weight="balanced", solver="liblinear", dual=True, max_iter=300).fit(
            x, y
        )
        precision, recall, cuts = precision_recall_curve(valid_y, model.decision_function(valid_x))
        best = np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])
        columns.append(model.decision_function(test_x) >= cuts[best])
    return np.column_stack(columns)
