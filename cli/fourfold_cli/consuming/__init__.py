"""From a Kafka topic to a monitor, exactly once.

The server holds each partition's position and moves it together with the rows. Kafka's consumer
group only shares out the partitions, so no count depends on who believes that they own one.
"""
