"""ROS 1 and ROS 2 bags, without ROS.

casl reads the three containers itself, where it might have used rosbags' readers, for three reasons: those need
an intact index, which a power cut destroys; they decompress without limit; and they copy frames that no step uses.
"""
