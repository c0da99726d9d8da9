"""Reads an MQTT broker.

A broker drops messages if its subscriber is slow, so receiving is separate from storing. `receiver` takes messages from
the `session`, appends them to a spool in the database, and acknowledges them. `reader` yields the spool's readings,
which `decoder` and `sparkplug` extract.
"""
