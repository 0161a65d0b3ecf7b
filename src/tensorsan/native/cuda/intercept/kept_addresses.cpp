#include "cuda/intercept/kept_addresses.h"

#include <Python.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cuda/intercept/lookups.h"

namespace tensorsan {
namespace {

constexpr size_t kChunk = 256 * KIB, kLargeSegment = 16 * MIB;

// A library may have protected a part of its data. The kernel reports that where a plain access would fault.
size_t read_safely(void* to, Address from, size_t bytes) {
  const iovec here = {to, bytes}, there = {as_pointer(from), bytes};
  return std::max<ssize_t>(process_vm_readv(getpid(), &here, 1, &there, 1, 0), 0);
}

bool is_writable(void** word, void* value) {
  const iovec here = {&value, 1}, there = {word, 1};
  return process_vm_writev(getpid(), &here, 1, &there, 1, 0) == 1;
}

bool is_untouched(Range chunk, size_t page) {
  std::vector<unsigned char> resident(kChunk / page + 1);
  const Address start = chunk.start / page * page;
  return !mincore(as_pointer(start), chunk.end - start, resident.data()) &&
         none_of(resident, [](unsigned char flags) { return flags & 1; });
}

// Calls `visit` with the place and the value of each word that is not null. Returns whether any could be read.
template <class Visit>
bool for_each_word(const Image& image, Visit visit) {
  const size_t page = sysconf(_SC_PAGESIZE);
  std::vector<void*> words;
  bool any = image.writable.empty();
  for (const Range segment : image.writable) {
    for (Address at = round_up(segment.start, 8); at + 8 <= segment.end;) {
      const Range chunk = {at, std::min<Address>(at + kChunk, segment.end / 8 * 8)};
      if (segment.bytes() > kLargeSegment && is_untouched(chunk, page)) {
        at = chunk.end;
        continue;
      }
      words.resize(chunk.bytes() / 8);
      const size_t count = read_safely(words.data(), at, chunk.bytes()) / 8;
      for (size_t i = 0; i < count; ++i)
        if (words[i]) visit(reinterpret_cast<void**>(at) + i, words[i]);
      any |= count;
      at = count ? at + count * 8 : round_up(at + 1, page);
    }
  }
  return any;
}

// A library that stands in for the function, as a profiler does, is called by torch too.
bool defines(const Image& image, const char* name) {
  return image.extent.holds(address_of(core->symbol(image.path.c_str(), name)));
}

struct FunctionTypes {
  PyTypeObject *ctypes, *cffi;
  int depth = 0;
};

PyTypeObject* loaded_type(const char* module_name, const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
  PyObject* type = module && PyModule_Check(module) ? PyDict_GetItemString(PyModule_GetDict(module), name) : nullptr;
  return type && PyType_Check(type) ? reinterpret_cast<PyTypeObject*>(type) : nullptr;
}

void replace(void** word) {
  if (const Hook* hook = hook_at(*word, kForeign)) *word = hook->replacement;
}

void replace_in_ctypes_function(PyObject* function) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(function, &buffer, PyBUF_SIMPLE)) return PyErr_Clear();
  if (buffer.len == sizeof(void*)) replace(static_cast<void**>(buffer.buf));
  PyBuffer_Release(&buffer);
}

// The collector tracks neither cffi's objects nor a dict or a tuple that holds only such.
int replace_in_cffi_functions(PyObject* object, void* context) {
  constexpr int kDeepest = 4;
  auto& types = *static_cast<FunctionTypes*>(context);
  if (Py_TYPE(object) == types.cffi) replace(reinterpret_cast<void**>(object + 1) + 1);  // After the header and a type.
  if ((PyDict_CheckExact(object) || PyTuple_CheckExact(object)) && !PyObject_GC_IsTracked(object) &&
      types.depth < kDeepest) {
    ++types.depth;
    Py_TYPE(object)->tp_traverse(object, replace_in_cffi_functions, context);
    --types.depth;
  }
  return 0;
}

}  // namespace

void replace_kept_addresses(const Image& image, Audience audience) {
  bool replaced_all = true;
  const bool was_read = for_each_word(image, [&](void** word, void* value) {
    const Hook* hook = hook_at(value, audience);
    if (!hook || defines(image, hook->name)) return;
    if (image.relro.holds(address_of(word)))
      replaced_all &= core->patch_word(word, hook->replacement);
    else if (is_writable(word, value))
      __atomic_compare_exchange_n(word, &value, hook->replacement, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    else
      replaced_all = false;
  });
  if (!was_read)
    unchecked("calls through addresses of CUDA's that were looked up early", "process_vm_readv is refused");
  if (replaced_all) return;
  state.order_is_partial = true;
  unchecked("the CUDA calls of " + image.path + ", and the order of streams", "it keeps their addresses read-only");
}

void replace_addresses_in_python() {
  FunctionTypes types = {loaded_type("_ctypes", "CFuncPtr"), loaded_type("_cffi_backend", "_CDataBase")};
  PyObject* collector = PyImport_ImportModule("gc");
  PyObject* objects = collector ? PyObject_CallMethod(collector, "get_objects", nullptr) : nullptr;
  for (Py_ssize_t i = 0; objects && PyList_Check(objects) && i < PyList_GET_SIZE(objects); ++i) {
    PyObject* object = PyList_GET_ITEM(objects, i);
    if (types.ctypes && PyObject_TypeCheck(object, types.ctypes)) replace_in_ctypes_function(object);
    if (types.cffi && Py_TYPE(object)->tp_traverse)
      Py_TYPE(object)->tp_traverse(object, replace_in_cffi_functions, &types);
  }
  Py_XDECREF(objects);
  Py_XDECREF(collector);
  PyErr_Clear();
}

}  // namespace tensorsan
