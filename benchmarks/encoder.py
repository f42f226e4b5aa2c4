"""The encoder engine from raw text, beside ONNX Runtime in int8, and its distance from float32.

`speed` or `precision` runs one part. `avx2` also times our AVX2 kernels on a processor that has more, where
the peer still uses all that it finds.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import TUNED_ALLOCATOR, fastest, figure, heading, in_process, ratio, read_rows

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = [
    MINILM,
    "sentence-transformers/all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
BATCH_TOKENS = 2048


def onnx_runtime():
    """A function from texts to vectors, on the published graph, fused and then quantised to int8."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model
    from tokenizers import Tokenizer

    from textjury.kernels.threads import thread_count

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    with tempfile.TemporaryDirectory() as folder:
        fused, quantised = Path(folder, "fused.onnx"), Path(folder, "int8.onnx")
        graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        optimize_model(graph, "bert", 12, 384, opt_level=0).save_model_to_file(str(fused))
        quantize_dynamic(fused, quantised, extra_options={"DefaultTensorType": 1})
        session = onnxruntime.InferenceSession(quantised, options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts):
        rows = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        vectors, first = np.empty((len(rows), 384), np.float32), 0
        while first < len(rows):
            longest = len(rows[order[first]])
            batch = order[first : first + BATCH_TOKENS // longest]
            ids = np.array([rows[row] + [0] * (longest - len(rows[row])) for row in batch])
            mask = (ids > 0).astype(np.int64)
            (states,) = session.run(
                None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            )
            vectors[batch] = (mask[:, None].astype(np.float32) @ states)[:, 0]
            first += len(batch)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def timings(ours):
    """Seconds for questions in bulk, reviews in bulk, one question and one review."""
    from textjury.models.pretrained.encoder import Encoder

    embed = Encoder.fetch(MINILM).embed if ours else onnx_runtime()
    questions = list(dict.fromkeys(read_rows("trec", "train")[0]))[:2000]
    reviews = read_rows("imdb", "test")[0][::250]

    def median(texts):
        times = [time.perf_counter()]
        for text in texts:
            embed([text])
            times.append(time.perf_counter())
        return float(np.median(np.diff(times)))

    bulk = [fastest(lambda texts=texts: embed(texts)) for texts in (questions, reviews)]
    return *bulk, median(questions[:500]), median(reviews[:40])


def speed(avx2):
    peer = in_process(timings, False, env=TUNED_ALLOCATOR)
    for title, env in {"": {}, ", on our AVX2 kernels": AVX2}.items():
        if avx2 or not env:
            heading(f"all-MiniLM-L6-v2 from raw text, beside ONNX Runtime in int8{title}")
            ours, bulk, one = in_process(timings, True, env=env), *((None, None) if env else (1.5, 1.2))
            ratio("2,000 questions", ours[0], peer[0], bulk)
            ratio("100 reviews, 256 tokens at most", ours[1], peer[1], bulk)
            ratio("one question", 1e3 * ours[2], 1e3 * peer[2], one, "ms")
            ratio("one review", 1e3 * ours[3], 1e3 * peer[3], unit="ms")


def precision():
    import torch
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score

    from textjury.hub import loading, locate
    from textjury.models.embeddings import unit
    from textjury.models.pretrained.encoder import Encoder
    from textjury.models.pretrained.torch_encoder import TorchEncoder

    questions, labels = read_rows("trec", "train")
    texts = [*questions, "", "?", "ok", "NO", "!" * 8, "the " * 9, "😀"]
    texts += read_rows("imdb", "test")[0][::2500]
    for name in ("sst2", "banking77", "tweeteval_emotion", "sms_spam", "waimai_zh"):
        texts += read_rows(name, "train")[0][:3000:100]
    heading(f"Integers against float32 on {len(texts):,} texts")
    for name in ENCODERS:
        encoder = Encoder.fetch(name)
        exact = TorchEncoder(loading.load_weights(locate(name)).to(torch.float32).eval())
        ours = unit(encoder.embed(texts)[:, 0])
        theirs = unit(exact.embed(encoder.tokenise(texts), pooling=encoder.spec.pooling)[:, 0])
        centred = [unit(each - theirs.mean(axis=0)) for each in (ours, theirs)]
        scores = [cross_val_score(RidgeClassifier(), each[: len(labels)], labels).mean() for each in centred]
        print(name)
        figure("  lowest cosine", (ours * theirs).sum(axis=1).min(), at_least=0.995)
        figure("  lowest cosine after centring", np.prod(centred, axis=0).sum(axis=1).min())
        figure("  accuracy on trec, cross-validated", scores[0], at_least=scores[1] - 0.003, peer=scores[1])


if __name__ == "__main__":
    if "precision" not in sys.argv:
        speed("avx2" in sys.argv)
    if not {"speed", "avx2"} & set(sys.argv):
        precision()
