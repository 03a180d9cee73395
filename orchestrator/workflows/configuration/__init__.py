"""`<workflow>`: its elements, its expressions, and the checks of both."""
