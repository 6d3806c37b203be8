"""ROS message layouts and their wire formats, without ROS. Nothing here knows a kind of sensor or actuator."""
