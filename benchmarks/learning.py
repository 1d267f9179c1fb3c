"""The default learners beside pooled ones, from `rail`'s raw texts to predictions for its `validation` split.

The peers' settings are the best on that split of a few that are quick.
"""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from timing import in_turns, python, show

import rca_fab_bench as rfb
from rca_fab_bench.harness.trials import accuracies, prepare, train
from rca_fab_bench.tasks.task import Task

# In a process of its own: on one thread, a second training in the same process can fail with "Encountered NaN".
FAST_TEXT = """
import fasttext
model = fasttext.train_supervised("train", epoch={epochs}, lr={lr}, dim=10, wordNgrams=2, thread=1, verbose=0)
print(model.test("held")[1])
"""


def ours(method: str, task: Task) -> float:
    """One training, where `rfb.run` would train a private method again on random labels."""
    fresh = dataclasses.replace(
        task, tests=task.validation
    )  # The harness keeps the features of a known task.
    [[trial]] = train([prepare(method, fresh, seeds=1)])
    return accuracies(fresh, trial.predictions)["validation"]


def reference(task: Task) -> float:
    terms, held = (
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        task.validation["validation"],
    )
    model = make_pipeline(terms, LogisticRegression(C=10, max_iter=300)).fit(task.texts, task.labels)
    return model.score(held.texts, held.labels)


def fast_text(task: Task, epochs: int = 5, lr: float = 0.2) -> float:
    """It reads its records in order, and they come site by site, so they are shuffled."""
    held, split = task.validation["validation"], HashingVectorizer().build_analyzer()
    order = np.random.default_rng(0).permutation(len(task.texts))
    parts = {
        "train": [(task.labels[row], task.texts[row]) for row in order],
        "held": zip(held.labels, held.texts, strict=True),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, records in parts.items():
            lines = (f"__label__{label} {' '.join(split(text))}\n" for label, text in records)
            Path(folder, name).write_text("".join(lines), encoding="utf-8")
        return float(python("-c", FAST_TEXT.format(epochs=epochs, lr=lr), cwd=folder))


@functools.cache
def noise_multiplier(steps_an_epoch: int, epochs: int) -> float:
    """Opacus's search for it takes seconds, which only the first turn pays."""
    return get_noise_multiplier(
        target_epsilon=8, target_delta=1e-5, sample_rate=1 / steps_an_epoch, epochs=epochs, accountant="prv"
    )


class _Rows:
    """Sparse features for a `DataLoader`, made dense a whole batch at a time."""

    def __init__(self, x, y) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows):
        return torch.from_numpy(self.x[rows].toarray()), torch.as_tensor(self.y[rows])

    __getitems__ = __getitem__


def opacus(task: Task, width: int = 4096, epochs: int = 5, batch: int = 512, lr: float = 48.0) -> float:
    """DP-SGD with ghost clipping, Opacus's quickest kind. Words are hashed, as a vocabulary would not be private."""
    torch.manual_seed(0)
    words = HashingVectorizer(n_features=width, binary=True, stop_words="english", dtype=np.float32)
    held, layer = task.validation["validation"], torch.nn.Linear(width, len(task.label_names), bias=False)
    records = _Rows(words.transform(task.texts), task.labels)
    loader = torch.utils.data.DataLoader(records, batch, collate_fn=tuple)
    model, optimizer, loss, loader = PrivacyEngine().make_private(
        module=layer,
        optimizer=torch.optim.SGD(layer.parameters(), lr),
        criterion=torch.nn.CrossEntropyLoss(),
        data_loader=loader,
        noise_multiplier=noise_multiplier(len(loader), epochs),
        max_grad_norm=1.0,
        grad_sample_mode="ghost",
    )
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = lr * (1 - epoch / epochs)
        for x, y in loader:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    scores = words.transform(held.texts) @ layer.weight.detach().numpy().T
    return np.mean(scores.argmax(1) == held.labels)


def plain() -> None:
    task = rfb.load_task("rail")
    sides = {
        "tfidf": lambda: ours("tfidf", task),
        "scikit-learn": lambda: reference(task),
        "fastText": lambda: fast_text(task),
    }
    show("Learning rail", *in_turns(sides, 3))


def private() -> None:
    task = rfb.load_task("rail")
    sides = {"dp-tfidf": lambda: ours("dp-tfidf", task), "Opacus": lambda: opacus(task)}
    show(
        "Learning rail at ε = 8: ours for replacing a record, Opacus's for adding or removing one",
        *in_turns(sides, 3),
    )
