"""Readers that turn files, SQL tables, OPC UA history and MQTT messages into batches of readings."""
