// BullMQ runs a job, a delayed one and one that is retried, on the server at REDIS_URL.

import assert from "node:assert/strict";
import { Queue, QueueEvents, Worker } from "bullmq";

const { hostname: host, port } = new URL(process.env.REDIS_URL);
const options = { connection: { host, port: Number(port) } };
const [queue, events] = [new Queue("sums", options), new QueueEvents("sums", options)];
await events.waitUntilReady();
const add = async ({ data, attemptsMade }) => {
  if (attemptsMade < data.failures) throw new Error("not yet");
  return data.left + data.right;
};
const worker = new Worker("sums", add, options);

for (const [failures, jobOptions] of [[0, {}], [0, { delay: 50, priority: 2 }], [2, { attempts: 3 }]]) {
  const job = await queue.add("add", { left: 2, right: 3, failures }, jobOptions);
  assert.equal(await job.waitUntilFinished(events, 30_000), 5);
}
assert.equal(await queue.getCompletedCount(), 3);
await Promise.all([worker, events, queue].map((it) => it.close()));
console.log("BullMQ: ok");
