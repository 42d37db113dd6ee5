#!/usr/bin/env python3
"""Records what PyTorch, and the packages of the other methods, make of seeded gradients.

    write_optimizer_samples.py FILE

FILE becomes safetensors with "start", the "gradients" of each step, and the weights that each
optimizer ends with. The stored one is from torch 2.9.1, lion-pytorch 0.2.5 and timm 1.0.
cc/worker/recorded_test.cc has the same settings.
"""

import sys
from collections.abc import Callable

import torch
from lion_pytorch import Lion
from safetensors.torch import save_file
from timm.optim import Lamb
from torch.optim import SGD, Adam, AdamW, Muon, Optimizer, swa_utils

STEPS = 20
SHAPE = (12, 7)
DECAY = 0.1

OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], Optimizer]] = {
    "sgd": lambda w: SGD(w, momentum=0.9, weight_decay=DECAY),
    "nesterov": lambda w: SGD(w, momentum=0.9, nesterov=True, weight_decay=DECAY),
    "adam": lambda w: Adam(w, eps=0.01, weight_decay=DECAY),
    "adamw": lambda w: AdamW(w, eps=0.01, weight_decay=DECAY),
    "lion": lambda w: Lion(w, weight_decay=DECAY),
    "lamb": lambda w: Lamb(w, weight_decay=DECAY, max_grad_norm=None),
    "muon": lambda w: Muon(w, weight_decay=DECAY),
    "muon-matched": lambda w: Muon(
        w, weight_decay=DECAY, nesterov=False, adjust_lr_fn="match_rms_adamw"
    ),
}


def scale_loss(start: torch.Tensor, gradients: torch.Tensor) -> dict[str, torch.Tensor]:
    """Every seventh step overflows."""
    weight = start.clone().requires_grad_()
    optimizer = SGD([weight], lr=0.05, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    scales = []
    for step, gradient in enumerate(gradients):
        optimizer.zero_grad()
        scaler.scale((weight * gradient).sum() * (1e38 if step % 7 == 1 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return {"scaled": weight.detach(), "scaled/scales": torch.tensor(scales)}


def main() -> None:
    torch.manual_seed(1)
    recorded = {"start": torch.randn(SHAPE), "gradients": torch.randn(STEPS, *SHAPE)}
    for name, make in OPTIMIZERS.items():
        model = torch.nn.Linear(SHAPE[1], SHAPE[0], bias=False)
        model.weight.data.copy_(recorded["start"])
        optimizer = make([model.weight])
        average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
        for step, gradient in enumerate(recorded["gradients"]):
            optimizer.param_groups[0]["lr"] = 0.05 / (1 + step)
            model.weight.grad = gradient.clone()
            optimizer.step()
            average.update_parameters(model)
        recorded[name] = model.weight.detach()
        recorded[f"{name}/ema"] = average.module.weight.detach()
    recorded |= scale_loss(recorded["start"], recorded["gradients"])
    save_file(recorded, sys.argv[1])


if __name__ == "__main__":
    main()
