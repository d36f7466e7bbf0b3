"""What the tests of the configuration and of policy share."""
