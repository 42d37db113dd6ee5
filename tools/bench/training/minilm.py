"""all-MiniLM-L6-v2 with a head for ten classes. minilm.py FILE writes it as TorchScript."""

import sys
import warnings

import torch
from transformers import AutoModel, logging

logging.set_verbosity_error()

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class MiniLm(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME, add_pooling_layer=False)
        torch.manual_seed(1)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, 10)
        self.train()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(tokens, return_dict=False)[0].mean(1))


def trace(model: torch.nn.Module, example: torch.Tensor, path: str) -> None:
    """Answers with a line once the file is written."""
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    torch.jit.trace(model, example, check_trace=False).save(path)
    print(0, flush=True)


if __name__ == "__main__":
    trace(MiniLm(), torch.ones(8, 128, dtype=torch.long), sys.argv[1])
