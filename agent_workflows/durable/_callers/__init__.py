"""The side of those who start, answer and watch sessions."""
