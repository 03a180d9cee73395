"""Our own database: its tables, its transactions and its one writer."""
