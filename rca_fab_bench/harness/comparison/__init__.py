"""Training alone, federated, pooled and in private on a user's own records."""
