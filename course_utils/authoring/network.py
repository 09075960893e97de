"""Cases for every exercise whose answer is the whole CNN: `answer(weights, batch_size) -> IRModule`."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from course_utils.diagnose import layers
from course_utils.judge.exercise import Case, signed
from course_utils.model import random_weights, torch_cnn


def cnn_case(rng: np.random.Generator, batch: int) -> Case:
    weights = random_weights(rng)
    images = signed(rng, batch, 1, 28, 28)
    return Case.of(f"a batch of {batch}", [images], layers.cnn(weights), weights=weights, batch_size=batch)


def cnn_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Two sizes, because any one of them could be written into the answer."""
    return (cnn_case(rng, batch) for batch in (4, 1))


def secret_cnn_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield cnn_case(rng, int(rng.choice([2, 3, 5, 6, 7])))


def pytorch_baseline(case: Case) -> Callable[[], object]:
    model, images = torch_cnn(case.given["weights"]), torch.from_numpy(case.inputs[0])
    return lambda: model(images)
