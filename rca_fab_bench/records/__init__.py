"""Records: the benchmark's and users' own."""
