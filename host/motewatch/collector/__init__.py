"""Stores the events that boards send, and publishes them to an MQTT broker."""
