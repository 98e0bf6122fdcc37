"""Logistic and softmax regression with a Gaussian posterior."""

from sk_tempered.glm._estimators.classifier import VBClassifier
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._likelihoods.logistic import Logistic
from sk_tempered.glm._likelihoods.softmax import QUICK_STD, Softmax


@documented
class TemperedVBLogisticRegression(VBClassifier):
    """Bayesian logistic regression, by a Gaussian fit to the tempered posterior.

    More than two classes give a softmax model. Probabilities are averaged over the
    posterior. The prior is learned, and the columns need no scaler or encoder.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sk_tempered import TemperedVBLogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TemperedVBLogisticRegression(alpha=0.5).fit(X, y == 2)
    >>> model.predict(X[[0, 149]])
    array([False,  True])
    >>> model.predict_proba_interval(X, level=0.9).shape
    (150, 2)
    """

    def _likelihood(self) -> Logistic | Softmax:
        n_classes = len(self.classes_)
        return Logistic() if n_classes == 2 else Softmax(n_classes, QUICK_STD)
