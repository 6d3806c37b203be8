rate_hz: 10

sensors:
  camera:
    topic: /camera/image_raw
    width: 64
    height: 48
    check_signal: false  # the simulated camera repeats a frame when it drops one
  microphone:
    topic: /audio

commands:
  topic: /cmd_vel

actions:  # name: [forward m/s, turn rad/s]. Or, in place of all these, actions: continuous
  stop: [0, 0]
  forward: [0.4, 0]
  left: [0, 0.9]
  right: [0, -0.9]
