# Defines Gradwire::gradwire, which brings LibTorch with it, and the program Gradwire::cli.

include(CMakeFindDependencyMacro)
if(NOT TARGET torch)
  find_dependency(Torch)
endif()
if(Torch_VERSION AND NOT Torch_VERSION VERSION_EQUAL 2.7.1)
  set(Gradwire_FOUND FALSE)
  set(Gradwire_NOT_FOUND_MESSAGE "Gradwire needs LibTorch 2.7.1, but this is ${Torch_VERSION}.")
  return()
endif()
if(Protobuf_VERSION AND NOT Protobuf_VERSION MATCHES "^(5\\.)?29\\.3(\\.0)?$")
  set(Gradwire_FOUND FALSE)
  set(Gradwire_NOT_FOUND_MESSAGE
    "Gradwire brings Protobuf 5.29.3, but LibTorch or this project links ${Protobuf_VERSION}.")
  return()
endif()
if(TARGET Gradwire::gradwire)
  return()
endif()

get_filename_component(_gradwire "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
# The headers call into these.
file(GLOB _gradwire_libraries
  "${_gradwire}/lib/gradwire/libabsl_*" "${_gradwire}/lib/gradwire/libprotobuf.*")

add_library(Gradwire::gradwire SHARED IMPORTED)
set_target_properties(Gradwire::gradwire PROPERTIES
  IMPORTED_LOCATION "${_gradwire}/lib/libgradwire.so"
  IMPORTED_SONAME libgradwire.so
  # With -I, to come before the older Protobuf among LibTorch's headers.
  INTERFACE_COMPILE_OPTIONS "-I${_gradwire}/include/gradwire"
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_LINK_LIBRARIES "${_gradwire_libraries};torch")

add_executable(Gradwire::cli IMPORTED)
set_target_properties(Gradwire::cli PROPERTIES IMPORTED_LOCATION "${_gradwire}/bin/gradwire")

unset(_gradwire)
unset(_gradwire_libraries)
