# What the examples and heed-time share. CLI11 is compiled here, once.
heed_need_cli11()
add_library(heed_program_support STATIC files.cpp program.cpp)
target_include_directories(heed_program_support INTERFACE ..)
target_link_libraries(heed_program_support PRIVATE heed::io heed_warnings CLI11::CLI11)
set_target_properties(heed_program_support PROPERTIES UNITY_BUILD ON)
heed_compile_unoptimised(heed_program_support)
