"""The HTTP layer that SOAP and REST share."""
