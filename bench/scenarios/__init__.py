"""What is measured. Each scenario starts its own servers and prints one table."""
