"""A topic's configuration, read and changed as an operator would."""

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from support.basics import wait_until


def admin_of(fleet):
    return AdminClient({"bootstrap.servers": fleet.settings["brokers"], "log_level": 0})


def config_of(fleet, topic):
    admin = admin_of(fleet)
    (answer,) = admin.describe_configs(
        [ConfigResource("topic", f"{fleet.prefix}.{topic}")]
    ).values()
    return {name: entry.value for name, entry in answer.result().items()}


def configure(fleet, topic, config):
    changes = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in config.items()
    ]
    resource = ConfigResource("topic", f"{fleet.prefix}.{topic}", incremental_configs=changes)
    admin = admin_of(fleet)
    admin.incremental_alter_configs([resource])[resource].result()
    wanted = {(name, str(value)) for name, value in config.items()}
    wait_until(lambda: wanted <= config_of(fleet, topic).items(), "the settings to apply")
