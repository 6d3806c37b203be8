"""Where readings come from: a simulator, devices, a video file or a bag."""
