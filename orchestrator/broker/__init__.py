"""The formats of messages, and RabbitMQ."""
