cmake_minimum_required(VERSION 3.18)
project(consumer CXX)

find_package(Torch 2.7.1 REQUIRED)
find_package(Gradwire REQUIRED)

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE Gradwire::gradwire)
