"""Tenants and faults for the tests of restarts."""
