cmake_minimum_required(VERSION 3.18)
project(first_program CXX)

find_package(Torch 2.7.1 REQUIRED)
find_package(Gradwire REQUIRED)

add_executable(train main.cc)
target_link_libraries(train PRIVATE Gradwire::gradwire)
