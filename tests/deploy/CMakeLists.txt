add_executable(steady-caller steady_caller.cc)
target_link_libraries(steady-caller PRIVATE aftermath::client nlohmann_json::nlohmann_json)
