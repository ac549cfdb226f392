"""It prints with Python's default buffering."""

import drill
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
drill.listen_for_sigterm()


def count(number):
    return int(strategy.reduce("SUM", strategy.run(tf.constant, [number]), axis=None))


drill.train(strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync, count, prints=True)
