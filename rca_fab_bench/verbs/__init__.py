"""What users do. Each verb is one function that reads as its steps, with a command of the same name."""
