"""A scikit-learn pipeline on the raw texts. It pools the records, so it lands in the centralized track."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline


def fit(client, c):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=c, max_iter=1000))
    return pipeline.fit(client.texts, client.y.numpy())


def tfidf(fed, c=1.0):
    return fed.pooled(fit, c=c)
