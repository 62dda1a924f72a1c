// The part of Python's stable ABI that the CuPy allocator uses. It is declared here, with objects left opaque, so that
// the build needs no Python headers and one wheel serves every Python from 3.10 on.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <utility>

extern "C" {

struct PyObject;
struct PyThreadState;

struct PyMethodDef {
  const char *name;
  PyObject *(*function)(PyObject *self, PyObject *const *arguments, ssize_t count, PyObject *keywords);
  int flags;
  const char *doc;
};
constexpr int METH_KEYWORDS = 0x2, METH_FASTCALL = 0x80;

struct PyType_Slot {
  int slot;
  void *function;
};
constexpr int Py_tp_methods = 64, Py_tp_new = 65, Py_tp_traverse = 71, Py_tp_free = 74;
constexpr unsigned Py_TPFLAGS_HAVE_GC = 1 << 14;
using visitproc = int (*)(PyObject *, void *);

struct PyType_Spec {
  const char *name;
  int basicsize, itemsize;
  unsigned flags;
  PyType_Slot *slots;
};

extern PyObject _Py_NoneStruct;
extern PyObject *PyExc_TypeError;

void Py_DecRef(PyObject *);
void Py_IncRef(PyObject *);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void PyErr_Clear();
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
PyObject *PyErr_Occurred();
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
void PyErr_SetString(PyObject *type, const char *message);
void PyErr_WriteUnraisable(PyObject *where);
void PyEval_RestoreThread(PyThreadState *);
PyThreadState *PyEval_SaveThread();
long PyLong_AsLong(PyObject *);
size_t PyLong_AsSize_t(PyObject *);
void *PyLong_AsVoidPtr(PyObject *);
PyObject *PyLong_FromLong(long);
PyObject *PyLong_FromSize_t(size_t);
PyObject *PyLong_FromVoidPtr(void *);
PyObject *PyNumber_Index(PyObject *);
PyObject *PyObject_Call(PyObject *callable, PyObject *arguments, PyObject *keywords);
PyObject *PyObject_CallFunction(PyObject *callable, const char *format, ...);
PyObject *PyObject_CallNoArgs(PyObject *callable);
void PyObject_GC_Del(void *);
int PyObject_GC_IsFinalized(PyObject *);
PyObject *PyObject_GetAttr(PyObject *, PyObject *name);
PyObject *PyObject_GetAttrString(PyObject *, const char *name);
int PyObject_IsTrue(PyObject *);
int PyObject_SetAttrString(PyObject *, const char *name, PyObject *value);
PyObject *PyObject_Type(PyObject *);
PyObject *PyTuple_Pack(ssize_t count, ...);
ssize_t PyTuple_Size(PyObject *);
PyObject *PyType_FromSpecWithBases(PyType_Spec *, PyObject *base);
PyObject *PyType_GenericAlloc(PyObject *type, ssize_t items);
void *PyType_GetSlot(PyObject *type, int slot);
PyObject *PyUnicode_InternFromString(const char *);

}  // extern "C"

// Owns a reference. Null means that the call which should have made it has raised.
class Reference {
 public:
  explicit Reference(PyObject *object) : object_(object) {}
  ~Reference() { Py_DecRef(object_); }
  Reference(Reference &&other) : object_(other.release()) {}
  Reference &operator=(const Reference &) = delete;

  explicit operator bool() const { return object_; }
  PyObject *get() const { return object_; }
  PyObject *release() { return std::exchange(object_, nullptr); }

 private:
  PyObject *object_;
};

template <class... References>
Reference call(PyObject *callable, const References &...arguments) {
  if ((!arguments || ...)) return Reference(nullptr);
  const Reference tuple(PyTuple_Pack(sizeof...(arguments), arguments.get()...));
  return Reference(tuple ? PyObject_Call(callable, tuple.get(), nullptr) : nullptr);
}

inline Reference call(PyObject *callable) { return Reference(PyObject_CallNoArgs(callable)); }

// Lets other threads run Python meanwhile.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() { PyEval_RestoreThread(state_); }
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;

 private:
  PyThreadState *state_;
};
