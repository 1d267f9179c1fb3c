"""What the harness runs a method on: named sites with their records, and test sets."""
