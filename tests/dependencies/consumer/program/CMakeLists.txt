add_executable(program ../../../consumer/main.cpp)
target_link_libraries(program PRIVATE ${LINK})
