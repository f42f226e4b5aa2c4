"""A fitted run: its candidates, decisions and results, and the folder that holds them."""
