"""The history: its tables, its connection, and every statement that reads or writes it."""
