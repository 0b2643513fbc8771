"""What the fits of one call share."""

from dataclasses import dataclass

from .._base.checks import Indices
from .._base.factors import Coding
from .._base.frames import Names
from .._base.stored import Stored
from ..losses import LOSSES, BaseLoss
from ..losses.base import Labels
from ..structures.base import Structure
from .facts import Facts
from .kept import KeptColumns


@dataclass(frozen=True, eq=False)
class Setting(Stored):
    structure: Structure
    loss: str
    q: float
    ridge: float
    fit_intercept: bool
    standardize: bool | str
    weighted: bool
    classes: Labels | None
    feature_names: Names | None
    training_rows: object  # a copy, kept only by kernels given as functions
    given_loss: BaseLoss | None = None
    outputs: int = 0  # 0 where the scores are a vector, and not a matrix
    has_offset: bool = False
    mix: float = 1.0
    mix_covers_all: bool = False  # its squares shrank the columns of weight 0 too, as in some stored fits
    penalty: str = "lasso"
    gamma: float | None = None
    facts: Facts | None = None
    response_names: Names | None = None  # if y was a table of several responses
    coding: Coding | None = None  # if an estimator was fitted on a table with factors
    selector: Facts | None = None  # of the rows that selected the groups, if this is a second fit on those
    refitted: Indices | None = None  # the columns of a refit
    kept: KeptColumns | None = None

    @property
    def loss_function(self) -> BaseLoss:
        return self.given_loss or LOSSES[self.loss]

    @property
    def column_names(self) -> Names | None:
        """One for each coefficient."""
        return self.feature_names if self.coding is None else self.coding.names

    @property
    def counted(self) -> str:
        """The rows and what the loss found in them, where it counts something."""
        return f"{self.facts.rows} rows with {self.facts.counted}" if self.facts and self.facts.counted else ""

    def encoded(self, X: object) -> object:
        """With indicators in the place of the factors that were fitted."""
        return X if self.coding is None else self.coding.matrix(X)
