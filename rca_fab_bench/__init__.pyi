from .errors import BenchError as BenchError
from .errors import MethodError as MethodError

__version__: str
from .results.model import Result as Result
