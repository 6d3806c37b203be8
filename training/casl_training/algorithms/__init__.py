"""How a network learns from a rollout."""
