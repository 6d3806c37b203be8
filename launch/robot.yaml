# A start for a differential drive with usb_cam and audio_capture. docs/ros.md lists every parameter.
#   ros2 launch casl agent.launch.py source:=topics params_file:=robot.yaml
casl:
  ros__parameters:
    policy: mining
    camera: image_raw
    microphone: audio/audio_stamped

    max_linear_speed: 0.3  # m/s
    max_angular_speed: 1.0  # rad/s

    commands:  # action: [forward m/s, turn rad/s]
      stay: [0.0, 0.0]
      up: [0.15, 0.0]
      down: [-0.1, 0.0]
      left: [0.0, 0.5]
      right: [0.0, -0.5]

    sensors:
      microphone:
        check_signal: true  # false for a noise-gated microphone, which sends zeros
