// CuPy's allocator, as a built-in function. It runs Python code only for a memory hook or after a refusal.
//
// The pool may wait for the device, and the device for a host function that is written in Python. So only the calls
// that never wait are made with the GIL. Recording an event is not one of them: it waits if the stream's queue is full.
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "bridge.hpp"
#include "cupy_accounts.hpp"
#include "cupy_pointers.hpp"
#include "cupy_python.hpp"

namespace {

// CuPy's own pool counts in these units.
constexpr size_t unit = 512;
// Beside the pool's statuses. `_cupy_allocator.py` has the same number.
constexpr pool_status over_limit = -1;

// The members of `_cupy_allocator.Allocator`. They are set once, and never released.
struct {
  PyObject *get_device, *get_stream, *may_have_hooks, *get_hooks, *stream_type, *base_memory_type, *pointer_type;
  PyObject *recover, *allocate_with_hooks, *call_free_hooks;
} python;
PyObject *ptr_name, *foreign_stream_name;
PointerFactory factory;

// An allocation: the payload of its arrays' memory object.
struct Block {
  Lease lease;
  size_t size;
  Account *account;
  PyObject *stream;
  pthread_t thread;
};

Block &block_of(PyObject *memory) { return *static_cast<Block *>(factory.payload(memory)); }

// Dropping a stream may destroy it, which CUDA forbids in a host function. A thread that allocates is not in one.
class DeferredStreams {
 public:
  void add(PyObject *stream) {
    const std::lock_guard lock(mutex_);
    streams_.push_back(stream);
    is_empty_ = false;
  }

  void drop() {
    if (is_empty_) return;
    for (PyObject *stream : take()) Py_DecRef(stream);
  }

 private:
  std::vector<PyObject *> take() {
    const std::lock_guard lock(mutex_);
    is_empty_ = true;
    return std::exchange(streams_, {});
  }

  std::mutex mutex_;
  std::vector<PyObject *> streams_;
  std::atomic<bool> is_empty_ = true;
} &deferred_streams = *new DeferredStreams;

// Hooks belong to a thread. While Python shuts down they may be out of reach, and then there are none.
bool has_hooks() {
  for (PyObject *question : {python.may_have_hooks, python.get_hooks}) {
    const Reference answer = call(question);
    if (!answer) PyErr_Clear();
    if (!answer || PyObject_IsTrue(answer.get()) != 1) return false;
  }
  return true;
}

void call_free_hooks(const char *method, const Block &block, const PyObject *memory) {
  const Reference result(PyObject_CallFunction(python.call_free_hooks, "sikkk", method, block.lease.device, block.size,
                                               reinterpret_cast<uintptr_t>(block.lease.ptr),
                                               reinterpret_cast<uintptr_t>(memory)));
  if (!result) PyErr_WriteUnraisable(python.call_free_hooks);
}

void give(Block block, const PyObject *memory) {
  // The collector destroys a stream that is in a cycle before it drops the stream's arrays.
  if (block.lease.stream && block.lease.stream_id == Lease::by_handle && PyObject_GC_IsFinalized(block.stream)) {
    block.lease.stream_id = 0;
  }
  const bool is_hooked = has_hooks();
  if (is_hooked) call_free_hooks("free_preprocess", block, memory);
  if (const int tried = bridge_try_give(&block.lease); tried != POOL_TRY_FREED) {
    const WithoutGil unlocked;
    if (tried == POOL_TRY_REFUSED) bridge_give(&block.lease);
    if (tried == POOL_TRY_EVENT_DUE) bridge_mark_progress(block.lease.device, block.lease.stream);
  }
  block.account->refund(block.size);
  if (is_hooked) call_free_hooks("free_postprocess", block, memory);
  if (pthread_equal(block.thread, pthread_self())) {
    Py_DecRef(block.stream);
  } else {
    deferred_streams.add(block.stream);
  }
}

void release(PyObject *memory) {
  const Block block = std::exchange(block_of(memory), {});
  if (!block.lease.ptr) return;
  if (!PyErr_Occurred()) return give(block, memory);
  // The array was dropped by an exception on its way up.
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  give(block, memory);
  PyErr_Restore(type, value, traceback);
}

// Not a finalizer, which the collector would call while other finalizers of the cycle can still use the array.
void free_object(PyObject *memory) {
  release(memory);
  PyObject_GC_Del(memory);
}

int traverse(PyObject *memory, visitproc visit, void *argument) {
  PyObject *stream = block_of(memory).stream;
  return stream ? visit(stream, argument) : 0;
}

PyObject *free_early(PyObject *memory, PyObject *const *, ssize_t count, PyObject *keywords) {
  if (count || (keywords && PyTuple_Size(keywords))) {
    PyErr_SetString(PyExc_TypeError, "free() takes no arguments");
    return nullptr;
  }
  const Reference null(PyLong_FromLong(0));
  if (!null || PyObject_SetAttrString(memory, "ptr", null.get())) return nullptr;
  release(memory);
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

PyMethodDef memory_methods[] = {
    {"free", free_early, METH_FASTCALL | METH_KEYWORDS, "Gives the memory back to cudapool now."}, {}};

// Whether the handle lives as long as the object. `Stream.from_external` makes a `Stream` that only borrows it.
bool owns_handle(PyObject *stream) {
  if (Reference(PyObject_Type(stream)).get() != python.stream_type) return false;
  const Reference lender(PyObject_GetAttr(stream, foreign_stream_name));
  if (!lender) PyErr_Clear();
  return !lender || lender.get() == &_Py_NoneStruct;
}

pool_status lease(Block &block, int device, CUstream_st *stream, bool is_lasting, bool may_spill) {
  block.account = Account::of(device);
  if (!block.account) return POOL_ERROR_INVALID_DEVICE;
  if (!block.size) return POOL_SUCCESS;
  if (!block.account->charge(block.size)) return over_limit;
  pool_status status = POOL_SUCCESS;
  // Beside a busy thread, getting the GIL back takes milliseconds.
  if (!bridge_try_take(&block.lease, block.size, device, stream, is_lasting)) {
    const WithoutGil unlocked;
    status = bridge_take(&block.lease, block.size, device, stream, is_lasting, may_spill);
  }
  status ? block.account->refund(block.size) : block.account->raise_peak();
  return status;
}

// One attempt, on the current device and stream. Null with no refusal means that Python has raised.
PyObject *take(size_t size, bool may_spill, pool_status &refusal) {
  deferred_streams.drop();
  const Reference device = call(python.get_device);
  Reference stream = call(python.get_stream, device);
  const Reference address(stream ? PyObject_GetAttr(stream.get(), ptr_name) : nullptr);
  if (!address) return nullptr;
  auto *handle = static_cast<CUstream_st *>(PyLong_AsVoidPtr(address.get()));
  if (!handle && PyErr_Occurred()) return nullptr;

  const Reference memory = factory.blank_memory();
  if (!memory) return nullptr;
  Block block{};
  block.size = size > SIZE_MAX - unit ? size : (size + unit - 1) / unit * unit;
  const int number = PyLong_AsLong(device.get());
  refusal = lease(block, number, handle, !handle || owns_handle(stream.get()), may_spill);
  if (refusal) return nullptr;
  if (block.size) {
    block.stream = stream.release();
    block.thread = pthread_self();
    block_of(memory.get()) = block;
  }
  return factory.pointer_to(memory, {block.lease.ptr, block.size, number}).release();
}

PyObject *allocate(PyObject *, PyObject *const *arguments, ssize_t count, PyObject *keywords) {
  if (count + (keywords ? PyTuple_Size(keywords) : 0) != 1) {
    PyErr_SetString(PyExc_TypeError, "malloc() takes one argument, the size");
    return nullptr;
  }
  const Reference number(PyNumber_Index(arguments[0]));
  const size_t size = number ? PyLong_AsSize_t(number.get()) : SIZE_MAX;
  if (size == SIZE_MAX && PyErr_Occurred()) return nullptr;
  if (has_hooks()) return call(python.allocate_with_hooks, number).release();

  pool_status refusal = POOL_SUCCESS;
  PyObject *pointer = take(size, false, refusal);
  return refusal ? call(python.recover, number, Reference(PyLong_FromLong(refusal))).release() : pointer;
}

PyMethodDef allocate_definition = {"malloc", allocate, METH_FASTCALL | METH_KEYWORDS,
                                   "Allocates `size` bytes from cudapool, on the current device and stream."};

}  // namespace

// Returns the allocator, whose `__self__` is `pool`, as that of CuPy's own is. Call it once.
BRIDGE_EXPORT PyObject *cupy_make_allocator(PyObject *members, PyObject *pool, size_t object_header_size) {
  const std::pair<PyObject **, const char *> wanted[] = {
      {&python.get_device, "get_device"},
      {&python.get_stream, "get_stream"},
      {&python.may_have_hooks, "may_have_hooks"},
      {&python.get_hooks, "get_hooks"},
      {&python.stream_type, "stream_type"},
      {&python.base_memory_type, "base_memory_type"},
      {&python.pointer_type, "pointer_type"},
      {&python.recover, "recover"},
      {&python.allocate_with_hooks, "allocate_with_hooks"},
      {&python.call_free_hooks, "call_free_hooks"},
  };
  for (const auto &[member, name] : wanted) {
    if (!(*member = PyObject_GetAttrString(members, name))) return nullptr;
  }
  if (!(ptr_name = PyUnicode_InternFromString("ptr"))) return nullptr;
  if (!(foreign_stream_name = PyUnicode_InternFromString("_foreign_stream_ref"))) return nullptr;
  const PointerFactory::Plan plan = {
      python.base_memory_type, python.pointer_type, object_header_size, sizeof(Block), traverse, free_object,
      memory_methods};
  if (!factory.prepare(plan)) return nullptr;
  return PyCFunction_NewEx(&allocate_definition, pool, nullptr);
}

// One attempt that calls no hook. Returns a `MemoryPointer`, or the status of the refusal.
BRIDGE_EXPORT PyObject *cupy_take(size_t size, int may_spill) {
  pool_status refusal = POOL_SUCCESS;
  PyObject *pointer = take(size, may_spill, refusal);
  return refusal ? PyLong_FromLong(refusal) : pointer;
}
