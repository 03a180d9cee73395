"""Messages: their formats, their intake, the outbox, rejections and results."""
