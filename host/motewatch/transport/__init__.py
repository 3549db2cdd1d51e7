"""Communication with boards and brokers: serial ports, wire frames, sessions and MQTT."""
