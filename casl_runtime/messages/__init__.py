"""ROS messages without ROS: one decoder for topics and bags alike."""
