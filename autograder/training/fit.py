"""Trains the network, keeping the lessons' sample images out of its sight."""

import math

import numpy as np
import torch
from rich.progress import Progress

from autograder.training.idx import Examples
from course_utils import data
from course_utils.model import Weights, torch_cnn

SAMPLE_SIZE = 5000
_BATCH = 64


def without_course_sample(train: Examples) -> Examples:
    """The examples that the lessons don't show, so that the accuracy seen in a lesson is an honest one."""
    with np.load(data.DIGITS_FILE) as file:
        shown = {image.tobytes() for image in file["images"]}
    keep = np.array([image.tobytes() not in shown for image in train.images])
    return Examples(train.images[keep], train.labels[keep])


def split_off_sample(train: Examples, seed: int) -> tuple[Examples, Examples]:
    """The examples to train on, and a new sample for the lessons."""
    sample, rest = np.split(np.random.default_rng(seed).permutation(len(train.labels)), [SAMPLE_SIZE])
    return Examples(train.images[rest], train.labels[rest]), Examples(
        train.images[sample], train.labels[sample]
    )


def fit(train: Examples, epochs: int, seed: int, progress: Progress) -> Weights:
    torch.manual_seed(seed)
    # Pooling is several times faster with the channels last.
    model = torch_cnn().to(memory_format=torch.channels_last)
    logits = model[:-1]  # The loss has the softmax built in.
    images, labels = torch.tensor(train.images), torch.tensor(train.labels, dtype=torch.int64)
    steps = epochs * math.ceil(len(labels) / _BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=steps)
    task = progress.add_task(f"Training on {len(labels):,} images", total=steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(_BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(images[batch, None] / 255), labels[batch]).backward()
            optimizer.step()
            schedule.step()
            progress.advance(task)
    return {name.replace(".", "_"): value.contiguous().numpy() for name, value in model.state_dict().items()}


def accuracy(weights: Weights, examples: Examples) -> float:
    model = torch_cnn(weights).to(memory_format=torch.channels_last)
    batches = torch.tensor(examples.images).split(_BATCH)
    guesses = torch.cat([model(batch[:, None] / 255).argmax(1) for batch in batches])
    return float((guesses.numpy() == examples.labels).mean())
