"""Many runs over seeds: sweeps, and the experiments of the papers."""
