// Makes the two objects of an allocation: a `BaseMemory`, and a `MemoryPointer` to its start.
//
// Setting them up through Python costs as much as the pool's own work. So their fields are written directly, provided
// that a sample is laid out as expected.
#pragma once

#include "cupy_python.hpp"

class PointerFactory {
 public:
  // As in a `BaseMemory`.
  struct Extent {
    void *address;
    size_t size;
    int device;
  };

  struct Plan {
    PyObject *base_memory_type, *pointer_type;
    size_t object_header_size;
    // Each memory object has this much room for its owner.
    size_t payload_size;
    // The type's slots of these names. `free` must end with `PyObject_GC_Del`.
    int (*traverse)(PyObject *memory, visitproc visit, void *argument);
    void (*free)(PyObject *memory);
    PyMethodDef *methods;
  };

  // False if Python has raised.
  bool prepare(const Plan &plan);

  // Its payload is zeros.
  Reference blank_memory() const { return Reference(PyType_GenericAlloc(memory_type_, 0)); }
  void *payload(PyObject *memory) const { return reinterpret_cast<char *>(memory) + payload_offset_; }
  Reference pointer_to(const Reference &memory, const Extent &extent) const;

 private:
  Reference pointer_through_python(const Reference &memory, const Extent &extent) const;
  template <class Fields>
  Fields &fields(const Reference &object) const;

  PyObject *memory_type_ = nullptr, *pointer_type_ = nullptr, *no_arguments_ = nullptr;
  // Null unless the layout is known.
  PyObject *(*new_pointer_)(PyObject *type, PyObject *arguments, PyObject *keywords) = nullptr;
  size_t header_size_ = 0, payload_offset_ = 0;
};
