"""From decisions to commands: arming, limits and stops, and how they are going."""
