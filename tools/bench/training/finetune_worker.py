"""The recipe of FineTune.java, in PyTorch: finetune_worker.py MODEL FOLDER SEED.

FOLDER is what prepare.py has written. It answers with the percentage of the validation words that
its own averaged weights get wrong, and then with that of the model which FineTune.java has exported
there, as Hugging Face's loader reads it.
"""

import math
import re
import sys
from pathlib import Path

import numpy as np
import torch
from torch.optim import swa_utils
from transformers import AutoModelForSequenceClassification, logging

EPOCHS = 2
# FineTune.java reaches it by accumulating two of 32.
BATCH = 64


def groups_of(model: torch.nn.Module) -> list[dict[str, object]]:
    top = model.config.num_hidden_layers + 1
    groups = []
    for name, weight in model.named_parameters():
        number = re.search(r"\.(\d+)\.", name)
        layer = int(number[1]) + 1 if number else 0 if "embeddings" in name else top
        rate = 4e-4 * 0.9 ** (top - layer) * (1 if "classifier" in name else 0.5)
        groups.append({"params": [weight], "lr": rate, "weight_decay": 0.01 * (weight.dim() > 1)})
    return groups


def errors_of(model: torch.nn.Module, data: dict[str, torch.Tensor]) -> float:
    with torch.no_grad():
        guesses = model(data["test_tokens"], data["test_mask"])[0].argmax(1)
    return float(100 * guesses.ne(data["test_labels"]).float().mean())


def main() -> None:
    logging.set_verbosity_error()
    torch.set_flush_denormal(True)
    folder = Path(sys.argv[2])
    data = {name: torch.from_numpy(array) for name, array in np.load(folder / "words.npz").items()}
    model = AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).eval()
    # So that the new head starts alike.
    model.load_state_dict(torch.jit.load(folder / "model.pt").state_dict(), strict=False)
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.95))
    optimizer = torch.optim.AdamW(groups_of(model), fused=True)
    records = len(data["train_labels"])
    steps = EPOCHS * math.ceil(records / BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min(10 * (done + 1) / steps, (steps - done - 1) / (0.9 * steps))
    )
    torch.manual_seed(int(sys.argv[3]))
    errors = []
    for _ in range(EPOCHS):
        for rows in torch.randperm(records).split(BATCH):
            tokens, mask, labels = (
                data[f"train_{key}"][rows] for key in ("tokens", "mask", "labels")
            )
            model(tokens, mask, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            average.update_parameters(model)
        errors.append(errors_of(average, data))
    exported = AutoModelForSequenceClassification.from_pretrained(folder / "export").eval()
    print(min(errors), errors_of(exported, data), flush=True)


if __name__ == "__main__":
    main()
