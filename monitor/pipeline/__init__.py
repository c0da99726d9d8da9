"""Detection without a database: readings → hourly values → scores → events. Start reading at `run`."""
