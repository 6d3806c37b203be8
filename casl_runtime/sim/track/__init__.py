"""The track: tape on a floor, with forks, and a person who tells the robot where to go."""
