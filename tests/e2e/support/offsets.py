"""Reads what a consumer group has stored for a fleet's first job partition."""

from kafka import KafkaAdminClient, TopicPartition
from kafka.structs import OffsetAndMetadata


def committed(fleet, group):
    # Not with confluent-kafka, which reads past the end of metadata that has no final NUL.
    group, partition = f"{fleet.prefix}.{group}", TopicPartition(f"{fleet.prefix}.jobs", 0)
    with KafkaAdminClient(bootstrap_servers=fleet.settings["brokers"]) as admin:
        found = admin.list_group_offsets({group: [partition]})[group]
    return found.get(partition, OffsetAndMetadata(-1, "", -1))
