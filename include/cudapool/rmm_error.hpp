// Lets a resource's lack of memory be caught as rmm::out_of_memory too, which RMM's retry adaptor waits for.
#pragma once
#include <type_traits>

#include "error.hpp"

namespace cudapool::detail {

/// Set if some part of the program uses RMM. Only then may librmm be needed.
inline void (*throw_for_rmm)(const char *message) = nullptr;

/// Runs a resource's allocation.
template <class Allocate>
void *with_rmm_errors(Allocate allocate) {
  try {
    return allocate();
  } catch (const out_of_memory &failure) {
    if (throw_for_rmm) throw_for_rmm(failure.what());
    throw;
  }
}

}  // namespace cudapool::detail

// RMM is built for libstdc++.
#if __has_include(<rmm/detail/export.hpp>) && defined(__GLIBCXX__) && defined(__cpp_rtti)
#include <cxxabi.h>

#include <rmm/detail/export.hpp>
#include <typeinfo>

#ifdef RMM_NAMESPACE_BEGIN
RMM_NAMESPACE_BEGIN
class out_of_memory;
RMM_NAMESPACE_END
#else
namespace RMM_NAMESPACE {
class out_of_memory;
}
#endif

namespace cudapool::detail {

template <class RmmError>
struct twin_error {
  out_of_memory ours;
  RmmError rmms;
};

/// A class with both errors as bases would have std::bad_alloc twice, and a handler for that would then not match it.
/// So the pair is thrown under a type of our making, which offers each handler first the one and then the other.
template <class RmmError>
struct twin_error_type : abi::__class_type_info {
  twin_error_type() : __class_type_info(typeid(twin_error<RmmError>).name()) {}

  using __class_type_info::__do_upcast;
  bool __do_upcast(const __class_type_info *handler, void **object) const override {
    auto *const twin = static_cast<twin_error<RmmError> *>(*object);
    return offer(twin->ours, handler, object) || offer(twin->rmms, handler, object);
  }

  template <class Error>
  static bool offer(Error &error, const __class_type_info *handler, void **object) {
    void *part = &error;
    return typeid(Error).__do_upcast(handler, &part) && (*object = part);
  }
};

template <class RmmError>
[[noreturn]] void throw_twin_error(const char *message) {
  using twin = twin_error<RmmError>;
  // Never destroyed: a static object's destructor may still throw and catch.
  static auto *const type = new twin_error_type<RmmError>;
  void *const storage = abi::__cxa_allocate_exception(sizeof(twin));
  try {
    new (storage) twin{out_of_memory(message), RmmError(message)};
  } catch (...) {
    abi::__cxa_free_exception(storage);
    throw;
  }
  abi::__cxa_throw(storage, type, [](void *object) { static_cast<twin *>(object)->~twin(); });
}

namespace {

template <class T, class = void>
constexpr bool is_complete = false;
template <class T>
constexpr bool is_complete<T, std::void_t<decltype(sizeof(T))>> = true;

/// It is compiled at the end of the source file, so RMM's headers may come before or after this one.
template <class RmmError>
bool enrol_if_used() {
  if constexpr (is_complete<RmmError>) throw_for_rmm = throw_twin_error<RmmError>;
  return true;
}
[[maybe_unused]] const bool is_enrolled = enrol_if_used<rmm::out_of_memory>();

}  // namespace
}  // namespace cudapool::detail
#endif
