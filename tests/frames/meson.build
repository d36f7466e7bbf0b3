# The C programs of the frames suite, named frames-*: test_frames_programs.py runs each.
