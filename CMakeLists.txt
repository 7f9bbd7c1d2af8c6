# Gives accel::accel to FetchContent and add_subdirectory. See docs/depending.md.
cmake_minimum_required(VERSION 3.20)
project(accel CXX)

if(NOT TARGET torch)
  find_package(Torch REQUIRED)
endif()
if(Torch_VERSION AND Torch_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "accel needs LibTorch 2.10 or later, and ${Torch_DIR} has ${Torch_VERSION}.")
endif()
find_package(Threads REQUIRED)
include(cmake/accelLibrary.cmake)

# Headers are included as accel/<path>, whatever this folder is named.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/include/accel")
foreach(folder api backends base device memory stream)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${PROJECT_BINARY_DIR}/include/accel/${folder}" SYMBOLIC)
endforeach()
add_library(accel_abseil INTERFACE)
_accel_add_library("${PROJECT_SOURCE_DIR}/bazel/sources.json" "${PROJECT_BINARY_DIR}/include")

# The project's own Abseil, or else the pinned one.
function(_accel_choose_abseil)
  get_target_property(root accel_library SOURCE_DIR)
  include("${root}/cmake/accelLibrary.cmake")
  if(NOT TARGET absl::statusor)
    execute_process(COMMAND bash -c [[source "$0" && bundled_libraries]] "${root}/third_party/launcher/install.sh"
                    OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    find_package(absl REQUIRED PATHS "${prefix}" NO_DEFAULT_PATH)
    # Under a sanitizer, hash tables would be laid out unlike the built library's.
    target_compile_definitions(accel_abseil INTERFACE NDEBUG_SANITIZER)
  endif()
  target_link_libraries(accel_abseil INTERFACE ${_accel_abseil_targets})
endfunction()
# Once the whole project is read, since it may find its Abseil after accel.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _accel_choose_abseil)
