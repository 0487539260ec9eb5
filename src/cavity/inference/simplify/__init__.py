"""Making a model smaller without changing its distribution."""
