"""prepare.py MODEL FOLDER writes what FineTune.java trains, and what it trains on.

model.pt is the Hugging Face model as TorchScript, with a new head for two classes. It has no
dropout, which a trace could not turn off to validate. The folder "export" gets its configuration
and its tokenizer. words.npz, which is written last, has the tokens and labels of the data.

The data is the VADER lexicon (Hutto and Gilbert, 2014; MIT License), in which people have rated
7,500 words and emoticons from negative to positive.
"""

import sys
import warnings
import zlib
from importlib import resources
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

TOKENS = 8


def read_lexicon() -> dict[str, list[tuple[str, int]]]:
    """A fifth is for validation. Words that start alike stay together, as forms of one word do."""
    parts: dict[str, list[tuple[str, int]]] = {"train": [], "test": []}
    text = (resources.files("vaderSentiment") / "vader_lexicon.txt").read_text("utf-8")
    for word, rating, *_ in (line.split("\t") for line in text.splitlines()):
        part = "test" if zlib.crc32(word[:4].encode()) % 5 == 0 else "train"
        parts[part].append((word, int(float(rating) > 0)))
    return parts


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    logging.set_verbosity_error()
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(
        name, id2label={0: "negative", 1: "positive"}, attn_implementation="eager"
    )
    tokenizer.save_pretrained(folder / "export")
    model.config.save_pretrained(folder / "export")

    arrays = {}
    for part, rows in read_lexicon().items():
        words, labels = zip(*rows, strict=True)
        tokens = tokenizer(list(words), padding="max_length", truncation=True, max_length=TOKENS)
        arrays[f"{part}_tokens"] = np.array(tokens["input_ids"])
        arrays[f"{part}_mask"] = np.array(tokens["attention_mask"])
        arrays[f"{part}_labels"] = np.array(labels)

    model.config.torchscript = True
    example = tuple(torch.from_numpy(arrays[key][:4]) for key in ("train_tokens", "train_mask"))
    torch.jit.trace(model.eval(), example, check_trace=False).save(folder / "model.pt")
    np.savez(folder / "partial.npz", **arrays)
    (folder / "partial.npz").rename(folder / "words.npz")


if __name__ == "__main__":
    main()
