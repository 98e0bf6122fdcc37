"""The parameters and attributes that the estimators share, described once."""

import inspect
import re
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARAMETERS = """\
alpha : float or "auto", default=1.0
    Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
    Bayes, and smaller means more cautious. ``"auto"`` takes the largest power, up
    to 1, at which the posterior is as wide as the estimate's sampling error.
family : {"auto", "full", "diagonal", "isotropic"}, default="auto"
    Form of the covariance. The last two suit very many features, but understate
    the uncertainty of correlated ones. ``"auto"`` is full where that is affordable,
    and otherwise diagonal; see ``family_``.
prior_scale : str, float, array-like or mapping, default="auto"
    The coefficients' prior, which is centred at zero. ``summary`` keeps stated sds,
    and sets a learned prior aside.

    - ``"auto"``: Student's t with a learned scale, in each column's own unit. It
      shrinks small effects hard and large ones little.
    - ``"weak"``: Jeffreys's, which shrinks nothing, so ``coef_`` agrees with the table.
    - A mapping from columns, by name or position, to the sd of a normal prior, or to
      ``"weak"`` for 2.5 over the column's unit. The rest are as under ``"auto"``.
    - A number or an array: normal, with these sds for the columns as they are.
    - ``"shared"``: likewise, with the one sd that maximises the ELBO.
intercept_scale : float or "auto"
    Prior standard deviation of the linear predictor at the columns' centres.
    The linear model's is "auto", which is wide enough for y in any unit.
fit_intercept : bool, default=True
    Whether the model has an intercept.
formula : str or None, default=None
    The model's right-hand side, as in R: ``"arm * sex + s(age) + (1 | site)"``. Other
    columns are ignored. Its transforms run as Python, so it is code, and not input.
smooth : bool or list, default=False
    The numeric columns, by name or position, that get a curve; True means all. How
    far each bends is learned, and it levels off beyond the training range.
interactions : "auto", list of pairs or None, default=None
    Pairs of columns whose effects depend on each other. ``"auto"`` finds those that
    the data support. A named pair without a curve is a plain product, as in R.
random_effects : list, mapping or None, default=None
    Columns of X, by name or position, whose ids group the rows.
    Each level gets an intercept of its own. A mapping from each grouping to some
    other columns adds slopes on them. A tuple of columns is one grouping, whose
    levels are their combinations. ``coef_`` leaves the groupings' columns out.
class_weight : dict, "balanced" or None, default=None
    Factors on each class's log-likelihood, as in scikit-learn.
solver : {"auto", "newton", "sgd"}, default="auto"
    Deterministic natural-gradient ascent, or projected and averaged stochastic
    gradients. The second takes a learned ``prior_scale`` from the first.
    ``"auto"`` is the second if ``step_size`` is a number.
step_size : "auto" or float, default="auto"
    Constant step of ``"sgd"``. With a preconditioner it has no units.
radius : float or None, default=None
    Radius of the ball onto which ``"sgd"`` projects the mean and Cholesky factor,
    in the preconditioner's coordinates. None leaves them free.
preconditioner : "curvature" or None, default="curvature"
    Whether ``"sgd"`` starts near the mode and whitens with the curvature there,
    or runs plainly from zero coefficients.
batch_size : int or None, default=256
    Most rows in a step of ``"sgd"``. None takes them all.
max_iter : int or None, default=None
    Most iterations of ``"newton"`` (None: 2000, or 200 with ``random_effects``),
    or steps of ``"sgd"`` (5000).
tol : float, default=1e-4
    ``"newton"`` stops when its next step is shorter than this many posterior
    standard deviations per coefficient, times the number of pairs of classes
    (up to 50).
warm_start : bool, default=False
    Start from the last fit. This changes the time taken, not the optimum.
random_state : int, RandomState, Generator or None, default=None
    Source of the draws of ``"sgd"``.
n_jobs : int or None, default=None
    Threads for the passes over many rows. The result doesn't depend on it.
verbose : int, default=0
    1 shows a progress bar.
exposure_column : int, str or None, default=None
    The column of X, by name or position, that holds the exposure. It gets no
    coefficient, and no method then needs the ``exposure`` argument.
noise_variance : "auto" or float, default="auto"
    Variance of y around the line. ``"auto"`` maximises the ELBO.
"""

_ATTRIBUTES = """\
coef_, coef_std_ : ndarray
    Posterior means and standard deviations, of shape (n_coef,). A classifier has one
    row of them, or one for each of three or more classes. If X is all numbers, none
    missing, there is one for each column.
coef_names_ : ndarray of shape (n_coef,)
    Their names, such as ``age`` and ``race[Black]``.
intercept_ : float or ndarray
    Posterior mean of the intercept, for each row of ``coef_``.
posterior_ : GaussianPosterior
    The whole posterior, intercept first.
random_effects_ : dict of RandomEffects
    For each grouping, its ``levels``, their effects' ``mean`` and ``std``, and the
    ``covariance`` between levels. Only with ``random_effects``.
prior_scale_ : float
    The learned scale or, if none is, the median sd. Under ``"auto"``, ``"weak"``
    and a mapping it refers to one unit of a column.
prior_std_ : ndarray
    Each coefficient's prior standard deviation, in the shape of ``coef_``.
feature_importances_ : ndarray of shape (n_features,)
    Each column's share of the effect on the predictor, whatever the columns' units.
alpha_ : float
    The power in use.
family_ : str
    The family in use.
n_clusters_ : int or None
    Number of the ``clusters`` that ``fit`` was given.
loo_lpd_ : ndarray of shape (n_samples,)
    Each training row's log-predictive density with that row left out, from this
    one fit; a weight above 1 counts rows, of which one is left out. Not for
    a softmax model; after ``partial_fit``, the last batch only.
elbo_ : float
    The evidence lower bound. It is not comparable between values of ``alpha``.
elbo_path_ : ndarray
    The bound at the start and after each iteration (``"sgd"``: at checkpoints).
n_iter_ : int
    Iterations made.
n_features_in_ : int
    Number of columns seen in ``fit``.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if they had any.
"""


def documented(cls: Class) -> Class:
    """Complete a class's docstring with the shared entries that it doesn't have itself.

    The docstring must have an Examples section, before which they go.
    """
    if cls.__doc__ is None:  # under python -OO
        return cls
    text, examples = inspect.cleandoc(cls.__doc__).split("\nExamples\n")
    text, _, attributes = text.partition("\nAttributes\n----------\n")
    text, _, parameters = text.partition("\nParameters\n----------\n")
    known = _entries(_PARAMETERS) | _entries(parameters)
    listed = "".join(known[name] for name in inspect.signature(cls).parameters)
    every = "".join((_entries(_ATTRIBUTES) | _entries(attributes)).values())
    cls.__doc__ = (
        f"{text}\nParameters\n----------\n{listed}\n"
        f"Attributes\n----------\n{every}\nExamples\n{examples}"
    )
    return cls


def _entries(section: str) -> dict[str, str]:
    entries = filter(None, re.split(r"^(?=\w)", section, flags=re.M))
    return {entry.partition(" :")[0]: entry for entry in entries}
