"""Measures training operators, and a bare client beside them, on a real API server."""
