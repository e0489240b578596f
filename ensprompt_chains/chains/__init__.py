"""What an app runs: chains, agent middleware, and recipes that hold a chain as a file."""
