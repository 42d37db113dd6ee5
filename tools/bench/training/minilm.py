"""all-MiniLM-L6-v2 with a head for ten classes. minilm.py FILE writes it as TorchScript."""

import sys
import warnings

import torch
from transformers import AutoModel, logging

logging.set_verbosity_error()


class MiniLm(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.encoder = AutoModel.from_pretrained(name, add_pooling_layer=False)
        torch.manual_seed(1)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, 10)
        self.train()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(tokens, return_dict=False)[0].mean(1))


if __name__ == "__main__":
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    example = torch.ones(8, 128, dtype=torch.long)
    torch.jit.trace(MiniLm(), example, check_trace=False).save(sys.argv[1])
    print(0, flush=True)
