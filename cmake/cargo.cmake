# Finds a recent enough cargo. Sets cargo_build, a command, and cargo_output_dir, where it leaves its files.

string(REGEX MATCH "\nrust-version = \"([0-9.]+)\"" _ "${manifest}")
set(oldest_rust ${CMAKE_MATCH_1})
set(cargo_advice "Install Rust ${oldest_rust} or later (https://rustup.rs), name a cargo with -DCUDAPOOL_CARGO=PATH, \
or use a binary package of cudapool, which needs no Rust.")

find_program(CUDAPOOL_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" PATHS "$ENV{HOME}/.cargo/bin" DOC "Rust's build tool")
if(NOT CUDAPOOL_CARGO)
  message(FATAL_ERROR "cudapool: cargo was not found. ${cargo_advice}")
endif()
execute_process(COMMAND "${CUDAPOOL_CARGO}" --version
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE cargo_says ERROR_VARIABLE cargo_says)
if(NOT cargo_says MATCHES "cargo ([0-9]+\\.[0-9]+)")
  message(FATAL_ERROR "cudapool: ${CUDAPOOL_CARGO} does not run. ${cargo_advice}\n${cargo_says}")
elseif(CMAKE_MATCH_1 VERSION_LESS oldest_rust)
  message(FATAL_ERROR "cudapool: cargo ${CMAKE_MATCH_1} is too old. ${cargo_advice}")
endif()

set(default_target_dir "${PROJECT_BINARY_DIR}/cargo")
if(DEFINED ENV{CARGO_TARGET_DIR})
  set(default_target_dir "$ENV{CARGO_TARGET_DIR}")
endif()
set(CUDAPOOL_CARGO_TARGET_DIR "${default_target_dir}" CACHE PATH "Where cargo builds")
cmake_path(ABSOLUTE_PATH CUDAPOOL_CARGO_TARGET_DIR BASE_DIRECTORY "${CMAKE_BINARY_DIR}" OUTPUT_VARIABLE target_dir)

# Always optimised: someone debugging their own program has no use for a slow allocator.
set(cargo_build "${CUDAPOOL_CARGO}" build --release --locked --target-dir "${target_dir}")
set(cargo_output_dir "${target_dir}/release")

if(CUDAPOOL_VENDOR_DIR)
  list(APPEND cargo_build --offline
    --config "source.crates-io.replace-with=\"cudapool-vendor\""
    --config "source.cudapool-vendor.directory=\"${CUDAPOOL_VENDOR_DIR}\"")
endif()
