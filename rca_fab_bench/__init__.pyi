from .errors import BenchError as BenchError
from .errors import MethodError as MethodError
from .features.registry import featurizer as featurizer
from .features.vocabulary import bag_of_words as bag_of_words
from .generator.checks import dataset_checks as dataset_checks
from .loading_script.builder import load_dataset as load_dataset
from .loading_script.export import generate as generate
from .loading_script.hub import publish as publish
from .records.benchmark import LABELS as LABELS
from .records.benchmark import load_split as load_split
from .records.benchmark import load_task as load_task

__version__: str
from .results.model import Result as Result
from .results.board import Board as Board
from .results.evaluate_adapter import evaluate_metric as evaluate_metric
from .results.frame import load_results as load_results
from .results.stored import published_entries as published_entries
