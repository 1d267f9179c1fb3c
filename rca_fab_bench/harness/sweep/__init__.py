"""Training a grid of methods, data and parameters, so that an interrupted one resumes."""
