"""The API: each route hands its values to one operation."""
