"""The benchmark's metrics as a Hugging Face `evaluate` metric that needs no network."""

import math
from typing import Any

from rca_fab_bench.results import metrics
from rca_fab_bench.tasks.registry import load_task


def evaluate_metric(classes: int | None = None) -> Any:
    """An `evaluate.Metric` on class indices, giving accuracy, macro_f1, recall and confusion.

    There are `classes` of them, or as many as the default task has. One instance serves one thread.
    """
    import datasets
    import evaluate

    count = classes or len(load_task().label_names)

    class RcaFabBench(evaluate.Metric):
        """Accuracy, macro-F1, per-class recall and the confusion matrix."""

        def _info(self) -> Any:
            # Floats, because `evaluate` would turn 1.9 into the integer 1 before we could refuse it.
            columns = {name: datasets.Value("float64") for name in ("predictions", "references")}
            return evaluate.MetricInfo(
                description=self.__doc__,
                citation="",
                inputs_description=f"predictions, references: class indices from 0 to {count - 1}.",
                features=datasets.Features(columns),
            )

        def _compute(self, predictions: list[float], references: list[float]) -> dict[str, Any]:
            confusion = metrics.confusion_matrix(references, predictions, count)
            return {
                "accuracy": float(metrics.accuracy(confusion)),
                "macro_f1": float(metrics.macro_f1(confusion)),
                "recall": [
                    None if math.isnan(value) else value for value in metrics.recall(confusion).tolist()
                ],
                "confusion": confusion.tolist(),
            }

    return RcaFabBench(keep_in_memory=True)
