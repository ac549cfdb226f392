"""Fits one weight with MultiWorkerMirroredStrategy.

Worker i pulls the weight towards i + 1, so it settles on the mean of those numbers only if all take part.
"""

import socket

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def step() -> None:
    with tf.GradientTape() as tape:
        loss = tf.square(weight - (index + 1.0))
    weight.assign_sub(0.2 * tape.gradient(loss, weight))


train = tf.function(lambda: strategy.run(step))
for _ in range(50):
    train()
print(f"rank {index} on {socket.gethostname()}: {weight.numpy():.3f}")
