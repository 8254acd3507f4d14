# A project of its own: configure it with -DCMAKE_PREFIX_PATH=<Weft's prefix>.
cmake_minimum_required(VERSION 3.20)
project(OutsideCompiler CXX)

find_package(Weft REQUIRED)

add_executable(outside-compiler main.cpp)
target_link_libraries(outside-compiler PRIVATE Weft::Transforms)
