"""Actions that installed packages add: their base classes, their loading, and the guard around their code."""
