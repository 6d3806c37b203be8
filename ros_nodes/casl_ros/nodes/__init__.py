"""The programs that `ros2 run casl node NAME` starts. Each module has a `main`."""
