"""Split buckets: bounds, join graphs and importance sampling."""
