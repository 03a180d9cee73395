"""The loops that carry messages, with RabbitMQ or without it."""
