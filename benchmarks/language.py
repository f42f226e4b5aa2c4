"""Language models: the character LSTM beside tuned PyTorch, a small masked model, and two pretrained ones."""

import gzip
import re

from harness import TUNED_ALLOCATOR, data_file, fastest, figure, heading, in_process, ratio

GENERATED, TEMPERATURE = 3000, 0.8
BROWN_CHARACTERS = 1_080_000  # about 200,000 words
FRANCE = "The capital of France is [MASK]."


def emma():
    return data_file("emma.txt").read_text()[:120_000]


def ours():
    from textjury import lm

    model = lm.train(emma(), "lstm", lowercase=True, collapse_spaces=True, device="cpu")
    seconds = fastest(lambda: model.generate("emma", GENERATED, temperature=TEMPERATURE))
    return model.results, 1e6 * seconds / GENERATED


def pytorch(settings, train_tokens):
    """The same network, batches and optimiser without dropout, then generation by layer and by cell."""
    import torch
    from torch.nn.functional import cross_entropy

    text = re.sub(r"\s+", " ", emma().lower())[:train_tokens]
    alphabet, rows, width = sorted(set(text)), settings["batch_size"], settings["context"]
    ids = torch.tensor([alphabet.index(character) for character in text])
    streams = ids[: len(ids) // rows * rows].view(rows, -1)
    words = torch.nn.Embedding(len(alphabet), settings["embedding"])
    layer = torch.nn.LSTM(settings["embedding"], settings["width"], batch_first=True)
    head = torch.nn.Linear(settings["width"], len(alphabet))
    parameters = [*words.parameters(), *layer.parameters(), *head.parameters()]
    optimiser = torch.optim.AdamW(parameters, 3e-3, fused=True)

    def epoch():
        state = None
        for first in range(0, streams.shape[1] - width, width):
            window = streams[:, first : first + width + 1]
            hidden, state = layer(words(window[:, :-1]), state)
            state = tuple(part.detach() for part in state)
            optimiser.zero_grad()
            cross_entropy(head(hidden).flatten(0, 1), window[:, 1:].flatten()).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()

    def generation(step):
        def loop():
            token, state, written = torch.tensor([0]), None, []
            for _ in range(GENERATED):
                hidden, state = step(words(token), state)
                token = torch.multinomial((head(hidden[0]) / TEMPERATURE).softmax(0), 1)
                written.append(alphabet[token.item()])

        with torch.inference_mode():
            return 1e6 * fastest(loop, 2) / GENERATED

    def cell_step(x, state):
        state = cell(x, state)
        return state[0], state

    epoch_seconds = fastest(epoch, 6)
    cell = torch.nn.LSTMCell(settings["embedding"], settings["width"])
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})
    with_onednn = generation(layer)
    torch.backends.mkldnn.enabled = False  # it lays out the weights again at each call
    return epoch_seconds, min(with_onednn, generation(layer)), generation(cell_step)


def masked():
    from textjury import lm

    with gzip.open(data_file("brown.txt.gz"), "rt") as file:
        return lm.train(file.read(BROWN_CHARACTERS), "masked", epochs=6, device="cpu").results


def pretrained():
    import torch
    import transformers

    from textjury import lm

    best = lm.load("google-bert/bert-base-uncased", "cpu").fill(FRANCE)[0][0]
    name, text = "distilbert/distilgpt2", emma()[:3000]
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name)(ids, labels=ids).loss.exp().item()
    return best, lm.load(name, "cpu").perplexity(text).perplexity, theirs


def character_lstm():
    heading("Character LSTM on Emma")
    found, generation = in_process(ours)
    epoch, with_layer, with_cell = in_process(
        pytorch, found["settings"], found["tokens"]["train"], env=TUNED_ALLOCATOR
    )
    figure("parameters", found["parameters"], at_least=197_183, at_most=197_183)
    figure(
        "held-out perplexity (peer: unigram)",
        found["held_out"]["perplexity"],
        at_most=3.7,
        peer=found["held_out"]["unigram"],
    )
    figure("training", found["train_seconds"], "s")
    ratio("warm epoch", min(found["epoch_seconds"][1:7]), epoch, at_least=1)
    ratio("a generated character, against nn.LSTM", generation, with_layer, at_least=5, unit="us")
    ratio("a generated character, against nn.LSTMCell", generation, with_cell, unit="us")


def masked_and_pretrained():
    heading("Masked and pretrained models")
    found = in_process(masked)
    unigram = found["held_out"]["unigram"]
    figure("Brown: parameters", found["parameters"])
    figure(
        "Brown: masked perplexity (peer: unigram)",
        found["held_out"]["perplexity"],
        at_most=unigram,
        peer=unigram,
    )
    figure("Brown: training", found["train_seconds"], "s")
    (word, probability, _), perplexity, theirs = in_process(pretrained)
    figure(f"BERT's capital of France: {word}", probability)
    figure(
        "distilgpt2 perplexity (peer: its own loss)",
        perplexity,
        at_least=theirs * 0.9999,
        at_most=theirs * 1.0001,
        peer=theirs,
    )


def main():
    character_lstm()
    masked_and_pretrained()


if __name__ == "__main__":
    main()
