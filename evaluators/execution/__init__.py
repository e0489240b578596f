"""The one runner under `evaluate`, `compare`, studies and `tune`."""
