"""redis-py's Lock, Celery and RQ each do their basic job on the server at REDIS_URL."""

import os

import jobs
import redis
import rq
from celery.contrib.testing.worker import start_worker

client = redis.Redis.from_url(os.environ["REDIS_URL"])

with client.lock("python-lock", timeout=10) as lock:
    assert not client.lock("python-lock").acquire(blocking=False)
    assert lock.extend(100) and client.ttl("python-lock") > 100
assert not client.exists("python-lock")
print("redis-py's Lock: ok")

queue = rq.Queue(connection=client)
job = queue.enqueue(jobs.add, 2, 3)
rq.Worker([queue], connection=client).work(burst=True, logging_level="WARNING")
assert job.return_value() == 5
print("RQ: ok")

with start_worker(jobs.app, perform_ping_check=False):
    assert jobs.add_task.delay(4, 5).get(timeout=30) == 9
print("Celery: ok")
