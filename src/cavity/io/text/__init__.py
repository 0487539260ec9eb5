"""Files as text, and the words and numbers in them."""
