import numpy as np
import pytest
from sklearn import metrics

from rs_eval import score_classification


def test_the_five_measures_match_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.choice(3, 200, p=[0.6, 0.3, 0.1])
    predicted = np.where(random.random(200) < 0.6, truth, random.integers(3, size=200))
    scores = score_classification(predicted, truth, "abc")
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert scores["accuracy"] == metrics.accuracy_score(truth, predicted)
    for label, measures in enumerate(scores["classes"].values()):
        both = truth == label, predicted == label
        assert measures == pytest.approx(
            {
                "images": both[0].sum(),
                "precision": metrics.precision_score(*both),
                "recall": metrics.recall_score(*both),
                "specificity": metrics.recall_score(*both, pos_label=False),
                "f1": metrics.f1_score(*both),
                "accuracy": metrics.accuracy_score(*both),
            }
        )


def test_a_measure_with_nothing_to_count_is_none():
    classes = score_classification([0, 0], [0, 1], "abc")["classes"]
    assert [classes["b"][m] for m in ("precision", "recall", "f1")] == [None, 0, 0]
    assert [classes["c"][m] for m in ("recall", "f1", "specificity")] == [None, None, 1]
