"""The user's tables and labels as arrays, and back."""
