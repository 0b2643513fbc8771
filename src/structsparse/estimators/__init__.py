"""scikit-learn estimators: thin layers over the solvers."""

try:
    from sklearn.utils.validation import validate_data as _validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: "
        "install structsparse with its 'sklearn' extra, structsparse[sklearn]"
    ) from error

from .certified import CertifiedClassifier, CertifiedRegressor
from .cox import GroupLassoCox, GroupLassoCoxCV
from .cross_validation import GroupLassoClassifierCV, GroupLassoCV
from .linear import GroupLasso, GroupLassoClassifier
from .multiple_kernels import MultipleKernelClassifier, MultipleKernelRegressor

__all__ = [
    "CertifiedClassifier",
    "CertifiedRegressor",
    "GroupLasso",
    "GroupLassoCV",
    "GroupLassoClassifier",
    "GroupLassoClassifierCV",
    "GroupLassoCox",
    "GroupLassoCoxCV",
    "MultipleKernelClassifier",
    "MultipleKernelRegressor",
]
