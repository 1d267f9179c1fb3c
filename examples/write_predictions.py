"""Train outside the harness, and write predictions.csv for `rca-fab-bench submit predictions.csv --name NAME`."""

import csv

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import rca_fab_bench as rfb

task = rfb.load_task("alpha1")
model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(task.texts, task.labels)

with open("predictions.csv", "w", newline="", encoding="utf-8") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "prediction"])
    for test in task.tests.values():
        writer.writerows(zip(test.ids, model.predict(test.texts), strict=True))
