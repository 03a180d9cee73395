"""What a run does. Each action has its settings, its checks and its work, and is compiled once per revision."""
