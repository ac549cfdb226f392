"""Fits one weight with ParameterServerStrategy. Every pod runs this file, and TF_CONFIG gives it its role."""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
cluster = resolver.cluster_spec()
if resolver.task_type in ("ps", "worker"):
    tf.distribute.Server(cluster, job_name=resolver.task_type, task_index=resolver.task_id, protocol="grpc").join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    target, weight = tf.Variable(0.0), tf.Variable(0.0)

# A roll call: each task adds its number to the target, on the PS, and reads the name of its own host.
tasks = [f"/job:{role}/task:{index}" for role in ("ps", "worker") for index in range(cluster.num_tasks(role))]
hosts = []
for rank, task in enumerate(tasks):
    with tf.device(task):
        number = tf.add(float(rank), 1.0)
        hosts.append(tf.io.read_file("/etc/hostname").numpy().decode().strip())
    target.assign_add(number)


def step() -> None:
    with tf.GradientTape() as tape:
        loss = tf.square(weight - target)
    weight.assign_sub(0.1 * tape.gradient(loss, weight))


train = tf.function(lambda: strategy.run(step))
for _ in range(100):
    coordinator.schedule(train)
coordinator.join()
for rank, host in enumerate(hosts):
    print(f"rank {rank} on {host}: {weight.numpy():.3f}")
