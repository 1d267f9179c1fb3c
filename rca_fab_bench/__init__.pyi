from .errors import BenchError as BenchError
from .errors import MethodError as MethodError

__version__: str
