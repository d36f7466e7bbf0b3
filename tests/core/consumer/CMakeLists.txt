# A user's project. Two of its parts may each ask for gpudx.
cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(gpudx 0.1 REQUIRED)
find_package(gpudx REQUIRED)
add_executable(receive ../../../apps/examples/receive.c)
target_link_libraries(receive PRIVATE gpudx::gpudx)
