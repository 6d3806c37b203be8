"""Thin rclpy adapters round casl_runtime."""
