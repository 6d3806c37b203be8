"""Copies of a casl recording with something changed."""

from collections import Counter

from mcap.reader import make_reader
from mcap.writer import Writer


def rewrite(bag, path, change):
    channels, counts = {}, Counter()
    with next(bag.glob("*.mcap")).open("rb") as source, path.open("wb") as target:
        writer = Writer(target)
        writer.start("ros2")
        for schema, channel, message in make_reader(source).iter_messages():
            if (topic := channel.topic) not in channels:
                channels[topic] = writer.register_channel(
                    topic, "cdr", writer.register_schema(schema.name, schema.encoding, schema.data)
                )
            writer.add_message(
                channels[topic], message.log_time, change(topic, counts[topic], message.data), message.log_time
            )
            counts[topic] += 1
        writer.finish()
    return path


def with_changed_frame(bag, path, step):
    def change(topic, index, data):
        return data[:-1] + bytes([data[-1] ^ 1]) if (topic, index) == ("/casl/sensors/camera", step) else data

    return rewrite(bag, path, change)
