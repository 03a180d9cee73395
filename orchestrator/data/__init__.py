"""What workers do with databases and files. The daemon imports only `addresses`, `layouts`, `orders` and `tasks`."""
