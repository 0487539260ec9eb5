"""Linear algebra over GF(2), for codes and for models of parity checks."""
