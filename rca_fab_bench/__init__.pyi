from .errors import BenchError as BenchError
from .errors import MethodError as MethodError
from .features.registry import featurizer as featurizer
from .features.vocabulary import bag_of_words as bag_of_words

__version__: str
from .results.model import Result as Result
