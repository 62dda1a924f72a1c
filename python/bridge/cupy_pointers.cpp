#include "cupy_pointers.hpp"

namespace {

// As in a `MemoryPointer`.
struct PointerFields {
  const void *methods;
  void *address;
  int device;
  PyObject *memory;
};

size_t instance_size(PyObject *type) {
  const Reference size(PyObject_GetAttrString(type, "__basicsize__"));
  return size ? PyLong_AsSize_t(size.get()) : 0;
}

bool set(const Reference &object, const char *name, PyObject *new_value) {
  const Reference value(new_value);
  return value && PyObject_SetAttrString(object.get(), name, value.get()) == 0;
}

}  // namespace

template <class Fields>
Fields &PointerFactory::fields(const Reference &object) const {
  return *reinterpret_cast<Fields *>(reinterpret_cast<char *>(object.get()) + header_size_);
}

bool PointerFactory::prepare(const Plan &plan) {
  pointer_type_ = plan.pointer_type;
  header_size_ = plan.object_header_size;
  if (!(payload_offset_ = instance_size(plan.base_memory_type)) || !(no_arguments_ = PyTuple_Pack(0))) return false;
  PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void *>(plan.traverse)},
                         {Py_tp_free, reinterpret_cast<void *>(plan.free)},
                         {Py_tp_methods, plan.methods},
                         {}};
  const int size = payload_offset_ + plan.payload_size;
  PyType_Spec spec = {"cudapool.Memory", size, 0, Py_TPFLAGS_HAVE_GC, slots};
  Reference type(PyType_FromSpecWithBases(&spec, plan.base_memory_type));
  // A `PooledMemory` names the kind of memory behind it, and this is its word for plain device memory.
  if (!type || !set(type, "identity", PyUnicode_InternFromString("Memory"))) return false;
  memory_type_ = type.release();

  const Extent sample = {this, 1024, 7};
  const Reference memory = blank_memory();
  const Reference pointer = memory ? pointer_through_python(memory, sample) : Reference(nullptr);
  if (!pointer) return false;
  if (payload_offset_ == header_size_ + sizeof(Extent) &&
      instance_size(pointer_type_) == header_size_ + sizeof(PointerFields)) {
    const auto &in_memory = fields<Extent>(memory);
    const auto &in_pointer = fields<PointerFields>(pointer);
    if (in_memory.address == sample.address && in_memory.size == sample.size && in_memory.device == sample.device &&
        in_pointer.address == sample.address && in_pointer.device == sample.device &&
        in_pointer.memory == memory.get()) {
      new_pointer_ = reinterpret_cast<decltype(new_pointer_)>(PyType_GetSlot(pointer_type_, Py_tp_new));
    }
  }
  return !PyErr_Occurred();
}

Reference PointerFactory::pointer_through_python(const Reference &memory, const Extent &extent) const {
  const bool is_set = set(memory, "ptr", PyLong_FromVoidPtr(extent.address)) &&
                      set(memory, "size", PyLong_FromSize_t(extent.size)) &&
                      set(memory, "device_id", PyLong_FromLong(extent.device));
  return is_set ? call(pointer_type_, memory, Reference(PyLong_FromLong(0))) : Reference(nullptr);
}

Reference PointerFactory::pointer_to(const Reference &memory, const Extent &extent) const {
  if (!new_pointer_) return pointer_through_python(memory, extent);
  fields<Extent>(memory) = extent;
  Reference pointer(new_pointer_(pointer_type_, no_arguments_, nullptr));
  if (pointer) {
    auto &target = fields<PointerFields>(pointer);
    target.address = extent.address;
    target.device = extent.device;
    Py_IncRef(memory.get());
    Py_DecRef(std::exchange(target.memory, memory.get()));
  }
  return pointer;
}
