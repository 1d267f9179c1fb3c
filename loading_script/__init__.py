"""The Hugging Face side: builder, loading, export and publishing."""
