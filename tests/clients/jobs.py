"""The job that the Celery and RQ workers run."""

import os

from celery import Celery

app = Celery("jobs", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


def add(left, right):
    return left + right


add_task = app.task(add)
