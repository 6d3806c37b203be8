"""How rollouts are collected: simulators, the workers that step them, and the collector that acts in them."""
