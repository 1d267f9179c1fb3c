"""The yardstick: a plain scikit-learn pipeline on the pooled texts. It needs the `reference` extra."""

from typing import Any

from rca_fab_bench import BenchError, Client, Federation


def fit(client: Client) -> Any:
    try:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
    except ImportError:
        raise BenchError("this needs scikit-learn: pip install scikit-learn") from None
    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    return make_pipeline(terms, LogisticRegression(C=10, max_iter=300)).fit(
        client.texts, client.y.cpu().numpy()
    )


def reference(fed: Federation) -> Any:
    return fed.pooled(fit)
