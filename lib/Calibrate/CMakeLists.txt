weft_library(WeftCalibrate
  Calibrate.cpp
  Overflows.cpp
  Probe.cpp
  Rounder.cpp
  Samples.cpp
  Segment.cpp
  LINK WeftRun
)
