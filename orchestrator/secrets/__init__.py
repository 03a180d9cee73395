"""Reading secrets, and keeping them out of everything that is stored or shown."""
