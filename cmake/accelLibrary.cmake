# Shared by the checkout's CMakeLists.txt and the archive's accelConfig.cmake.

set(_accel_abseil_targets absl::statusor absl::str_format absl::time absl::absl_check absl::flat_hash_map absl::cleanup)

# Sets `result` to the JSON array at that path, as a list.
function(_accel_read_list result json)
  string(JSON array GET "${json}" ${ARGN})
  string(REGEX MATCHALL "\"[^\"]+\"" items "${array}")
  string(REPLACE "\"" "" items "${items}")
  set(${result} "${items}" PARENT_SCOPE)
endfunction()

# Defines accel::accel from Bazel's list of sources, which are in `include`/accel. The caller
# defines the target accel_abseil.
function(_accel_add_library listing include)
  set(generated "${CMAKE_BINARY_DIR}/accel_tools")
  # Which Abseil is used is known only when the project is built.
  file(GENERATE OUTPUT "${generated}/check_abseil.cc" CONTENT [[
#if !__has_include("absl/base/config.h")
#error "this copy of accel holds no Abseil; add find_package(absl) to the project"
#endif
#include "absl/base/config.h"
#if defined(ABSL_LTS_RELEASE_VERSION) && ABSL_LTS_RELEASE_VERSION < 20250814
#error "accel needs Abseil 20250814 or later, and the project has an older one"
#endif
]])
  add_library(accel_library STATIC EXCLUDE_FROM_ALL "${generated}/check_abseil.cc")
  add_library(accel::accel ALIAS accel_library)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${listing}")
  file(READ "${listing}" json)
  _accel_read_list(units "${json}" products accel units)
  foreach(unit IN LISTS units)
    _accel_read_list(sources "${json}" units ${unit} sources)
    _accel_read_list(flags "${json}" units ${unit} flags)
    # The project may ask for a later standard.
    list(FILTER flags EXCLUDE REGEX "^-std=")
    list(TRANSFORM sources REPLACE ".+" "#include \"accel/\\0\"\n")
    list(JOIN sources "" text)
    file(CONFIGURE OUTPUT "${generated}/${unit}.cc" CONTENT "${text}")
    set_source_files_properties("${generated}/${unit}.cc" PROPERTIES COMPILE_OPTIONS "${flags}")
    target_sources(accel_library PRIVATE "${generated}/${unit}.cc")
  endforeach()

  # The project's own warnings and tools are for its own code.
  set_target_properties(accel_library PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF CXX_CLANG_TIDY "")
  target_compile_options(accel_library PRIVATE -w)
  target_compile_features(accel_library PUBLIC cxx_std_20)
  target_include_directories(accel_library SYSTEM PUBLIC "${include}")
  target_link_libraries(accel_library PUBLIC torch Threads::Threads ${CMAKE_DL_LIBS} accel_abseil)
endfunction()
