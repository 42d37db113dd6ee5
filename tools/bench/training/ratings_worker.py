"""ratings_worker.py ARRAYS SEED trains the model of Recommender.java, and prints its error."""

import sys

import numpy as np
import torch

BATCH = 256
EPOCHS = 3
WIDTH = 17


def main() -> None:
    torch.manual_seed(int(sys.argv[2]))
    with np.load(sys.argv[1]) as arrays:
        size = len(arrays["train0"])
        columns = [np.concatenate([arrays[f"train{i}"], arrays[f"test{i}"]]) for i in range(5)]
    ids = [torch.from_numpy(each).unique(return_inverse=True)[1] for each in columns[:3]]
    present, ratings = (torch.from_numpy(each) for each in columns[3:])
    shares = (present / present.sum(1, keepdim=True)).unsqueeze(2)
    tables = [torch.empty(int(each.max()) + 1, WIDTH).uniform_(-0.02, 0.02) for each in ids]

    def squared_error(chosen: torch.Tensor) -> torch.Tensor:
        user, film, genres = (table[each[chosen]] for table, each in zip(tables, ids, strict=True))
        film = film + (genres * shares[chosen]).sum(1)
        predicted = (user[:, 1:] * film[:, 1:]).sum(1) + user[:, 0] + film[:, 0] + 3.5
        return (predicted - ratings[chosen]).square().mean()

    # DJL has its epsilon under the root, which is as if the sums started from that.
    optimizer = torch.optim.Adagrad(
        [each.requires_grad_() for each in tables], lr=0.1, initial_accumulator_value=1e-4
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(size).split(BATCH):
            optimizer.zero_grad()
            squared_error(batch).backward()
            optimizer.step()
    print(squared_error(torch.arange(size, len(ratings))).sqrt().item())


if __name__ == "__main__":
    main()
