"""The RabbitMQ client."""
