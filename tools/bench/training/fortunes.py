"""fortunes.py FOLDER MODULE ARRAYS writes the task of EpochWorker.java.

That is to tell from which of ten files of the `fortune` program a saying comes. MODULE becomes
all-MiniLM-L6-v2 as TorchScript, with no dropout, which a trace could not turn off for the test.
"""

import random
import sys
from pathlib import Path

import numpy as np
import torch
from minilm import NAME, MiniLm, trace
from transformers import AutoTokenizer

TOPICS = "art computers education food law linux politics science startrek work"
TOKENS = 32
PARTS = {"train": slice(0, 1280), "test": slice(-800, None)}


class Padded(MiniLm):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = tokens.ne(0).float()
        states = self.encoder(tokens, attention_mask=mask, return_dict=False)[0]
        return self.head((states * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True))


def main() -> None:
    sayings = [
        (saying, label)
        for label, topic in enumerate(TOPICS.split())
        for saying in (Path(sys.argv[1]) / topic).read_text("latin-1").split("\n%\n")
        if saying.strip()
    ]
    random.Random(1).shuffle(sayings)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    arrays = {}
    for part, rows in PARTS.items():
        texts, labels = zip(*sayings[rows])
        tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=TOKENS)
        arrays[part], arrays[f"{part}_labels"] = np.array(tokens["input_ids"]), np.array(labels)
    np.savez(sys.argv[3], **arrays)
    trace(Padded().eval(), torch.from_numpy(arrays["train"][:8]), sys.argv[2])


if __name__ == "__main__":
    main()
