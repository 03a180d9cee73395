"""`<email>`: sends a mail."""
