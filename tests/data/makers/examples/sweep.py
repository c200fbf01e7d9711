"""Sweeps a plain torch loop over scikit-learn's digits. Each run leaves a log and a model."""

import itertools
import logging
from argparse import Namespace
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

pixels, digits = (torch.tensor(each) for each in load_digits(return_X_y=True))
pixels = pixels.float() / 16
log = logging.getLogger()


def train(args, folder):
    torch.manual_seed(args.seed)
    layers = nn.Linear(64, 12), nn.LeakyReLU(0.1), nn.Dropout(args.dropout), nn.Linear(12, 10)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
    best = 0
    for epoch in range(1, args.epochs + 1):
        model.train()
        losses = []
        for batch in torch.randperm(1300).split(args.batch_size):
            loss = cross_entropy(model(pixels[batch]), digits[batch])
            if not loss.isfinite():
                raise FloatingPointError(f"the loss is {loss.item()}")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        scores = model.eval()(pixels[1300:])
        accuracy = 100 * (scores.argmax(1) == digits[1300:]).float().mean().item()
        log.info(
            f"Epoch [{epoch}/{args.epochs}] train_loss: {sum(losses) / len(losses):.4f} "
            f"val_loss: {cross_entropy(scores, digits[1300:]):.4f} val_acc: {accuracy:.2f}"
        )
        if accuracy > best:
            best = accuracy
            saved = {"epoch": epoch, "val_acc": accuracy, "model": model.state_dict()}
            torch.save(saved, folder / "best.pt")


grid = [*itertools.product([0.01, 0.1], [0.0, 0.4], [0, 1, 2]), (3.0, 0.0, 0)]
for lr, dropout, seed in grid:
    folder = Path(f"results/sweep/lr{lr:g}_drop{dropout:g}_seed{seed}")
    folder.mkdir(parents=True)
    logging.basicConfig(
        filename=folder / "train.log", format="%(asctime)s %(message)s", level="INFO", force=True
    )
    args = Namespace(dataset="digits", lr=lr, dropout=dropout, seed=seed, epochs=30, batch_size=64)
    log.info(args)
    try:
        train(args, folder)
    except FloatingPointError:
        log.exception("Training failed")
