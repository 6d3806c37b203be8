"""From sensors to actions, with neither torch nor ROS. `casl_runtime.api` has the public names."""
