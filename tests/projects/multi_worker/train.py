"""Fits a line with TensorFlow. Each worker has its own data, and all end with the same weight."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
slope = 1.0 if strategy.cluster_resolver.task_type == "chief" else 3.0
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def step():
    with tf.GradientTape() as tape:
        loss = (weight - slope) ** 2
    weight.assign_sub(0.25 * tape.gradient(loss, weight))


for _ in range(20):
    strategy.run(step)
print(f"workers {strategy.num_replicas_in_sync} weight {weight.numpy():.3f}")
