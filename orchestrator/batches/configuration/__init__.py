"""`<Batch>`, from its XML to its checked plan."""
