"""The classic recipe in Keras, for classic.py: `classic_keras.py IDS.npz gru|lstm` prints two times.

It runs in .venv/keras, on the backend that KERAS_BACKEND names.
"""

import functools
import json
import sys

import keras
import numpy as np
from harness import fastest

BATCH, WIDTH, WORDS = 128, 32, 10_000


def main():
    ids, cell = np.load(sys.argv[1]), sys.argv[2]
    train, labels, test = ids["train"], ids["labels"], ids["test"]
    layer = getattr(keras.layers, cell.upper())(WIDTH, dropout=0.2)
    model = keras.Sequential([keras.layers.Embedding(WORDS, WIDTH), layer, keras.layers.Dense(1)])
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(global_clipnorm=1.0), loss, jit_compile=True)  # XLA is quicker
    compiling = BATCH + len(train) % BATCH
    model.fit(train[:compiling], labels[:compiling], batch_size=BATCH, verbose=0)
    epoch = fastest(lambda: model.fit(train, labels, batch_size=BATCH, verbose=0), 2)
    predictions = []
    for xla in (True, False) if keras.backend.backend() == "tensorflow" else (True,):
        model.compile(jit_compile=xla)
        for size in (256, 1024):
            model.predict(test[: size + len(test) % size], size, verbose=0)
            predictions.append(fastest(functools.partial(model.predict, test, size, verbose=0), 1))
    print(json.dumps([epoch, min(predictions)]))


if __name__ == "__main__":
    main()
