"""Making an edited configuration the live revision."""
