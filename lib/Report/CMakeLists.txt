weft_library(WeftReport Page.cpp Report.cpp Sketch.cpp LINK WeftRun)
weft_embed(Page.cpp WEFT_PAGE ${CMAKE_CURRENT_SOURCE_DIR}/page.html)
