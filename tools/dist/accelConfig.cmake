# Defines accel::accel and accel::simulate. accel's functions take Abseil's and LibTorch's
# types, so it is compiled here, against the copies that the project uses.

if(TARGET accel::accel)
  return()
endif()

macro(_accel_refuse)
  set(accel_FOUND FALSE)
  string(CONCAT accel_NOT_FOUND_MESSAGE ${ARGV})
endmacro()

if(CMAKE_VERSION VERSION_LESS 3.20)
  _accel_refuse("accel needs CMake 3.20 or later.")
  return()
endif()

include(CMakeFindDependencyMacro)
if(NOT TARGET torch)
  find_dependency(Torch)
endif()
find_dependency(Threads)
if(Torch_VERSION AND Torch_VERSION VERSION_LESS 2.10)
  _accel_refuse("accel needs LibTorch 2.10 or later, and ${Torch_DIR} has ${Torch_VERSION}.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/accelLibrary.cmake")

function(_accel_add_abseil top)
  add_library(accel_bundled_abseil INTERFACE)
  file(GLOB libraries "${top}/lib/libabsl_*")
  if(libraries)
    target_include_directories(accel_bundled_abseil SYSTEM INTERFACE "${top}/share/abseil")
  endif()
  # Under a sanitizer, hash tables would be laid out unlike the built library's.
  target_compile_definitions(accel_bundled_abseil INTERFACE NDEBUG_SANITIZER)
  # They need the C++ runtime that is beside them, which may be newer than the compiler's.
  target_link_libraries(accel_bundled_abseil INTERFACE ${libraries} -Wl,--allow-shlib-undefined)

  # Chosen once the whole project is read, since it may find its Abseil after accel.
  add_library(accel_abseil INTERFACE)
  target_link_libraries(accel_abseil INTERFACE "$<IF:$<TARGET_EXISTS:absl::statusor>,${_accel_abseil_targets},accel_bundled_abseil>")
endfunction()

# The archive's `simulate`, told where the project's LibTorch is.
function(_accel_add_simulate top)
  string(REPLACE "'" "'\\''" root "${TORCH_INSTALL_PREFIX}")
  string(REPLACE "'" "'\\''" program "${top}/simulate")
  set(script "${CMAKE_BINARY_DIR}/accel_tools/simulate")
  file(GENERATE OUTPUT "${script}" CONTENT "#!/bin/sh\nLIBTORCH_ROOT='${root}' exec '${program}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  add_executable(accel::simulate IMPORTED GLOBAL)
  set_target_properties(accel::simulate PROPERTIES IMPORTED_LOCATION "${script}")
endfunction()

get_filename_component(_accel_top "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
_accel_add_abseil("${_accel_top}")
_accel_add_library("${CMAKE_CURRENT_LIST_DIR}/sources.json" "${_accel_top}/include")
_accel_add_simulate("${_accel_top}")
unset(_accel_top)
