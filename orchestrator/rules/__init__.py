"""The decisions, as functions over a transaction. Writes are serial, so what a function has read stays true."""
