"""Helpers for the test_matmul*.py files."""
