"""The run folder: its SQLite store, the keys of its replies, and its recipe files."""
