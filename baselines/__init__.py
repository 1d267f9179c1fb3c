"""The built-in methods. Each uses the public API alone."""
