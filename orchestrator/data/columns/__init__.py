"""The types of a table's columns. Each takes a file's text only if the database would keep that value unchanged."""
