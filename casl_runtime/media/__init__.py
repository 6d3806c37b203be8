"""Pixel formats, PCM, MP3 and capture devices: the codecs that the sensor kinds are built on."""
