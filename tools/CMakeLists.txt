weft_tool(opt-tool opt-tool/opt-tool.cpp)
weft_tool(weft-run weft-run/weft-run.cpp)
