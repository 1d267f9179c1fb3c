"""Running a method again in a fresh process, on other records, to find what it leaks."""
