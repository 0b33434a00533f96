"""A fitted classifier in another framework's terms."""
