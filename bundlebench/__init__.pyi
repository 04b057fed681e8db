from .errors import BundleBenchError as BundleBenchError
from .errors import DataError as DataError
from .errors import UsageError as UsageError
