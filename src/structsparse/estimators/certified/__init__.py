"""Estimators for raw tables that certify the model which they ship."""

from .classifier import CertifiedClassifier
from .regressor import CertifiedRegressor

__all__ = ["CertifiedClassifier", "CertifiedRegressor"]
