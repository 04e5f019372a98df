# A project outside Aftermath's build, which run.sh builds against an installed copy.
cmake_minimum_required(VERSION 3.25)
project(uses_aftermath LANGUAGES CXX)

find_package(aftermath 0.1 REQUIRED)

add_executable(uses-aftermath main.cc)
target_link_libraries(uses-aftermath PRIVATE aftermath::client aftermath::kernels)
