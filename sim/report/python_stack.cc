#include "accel/sim/report/python_stack.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"

#include "accel/base/locked_global.h"
#include "accel/base/thread_local.h"
#include "accel/sim/report/native_stack.h"
#include "accel/sim/report/symbolize.h"

namespace accel::sim::internal {
namespace {

using Owner = Frame::Owner;

constexpr size_t kMaxPythonFrames = 64;

template <typename Function>
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

struct Object;

// Python's stable interface, as of 3.10. Finding it at run time lets one build
// serve every release of Python, and programs that have none.
struct Interpreter {
  int (*is_running)() = Find<int()>("Py_IsInitialized");
  void* (*this_thread)() = Find<void*()>("PyGILState_GetThisThreadState");
  int (*lock)() = Find<int()>("PyGILState_Ensure");
  void (*unlock)(int) = Find<void(int)>("PyGILState_Release");
  int (*stop_collecting)() = Find<int()>("PyGC_Disable");
  int (*resume_collecting)() = Find<int()>("PyGC_Enable");
  void (*release)(Object*) = Find<void(Object*)>("Py_DecRef");
  void (*retain)(Object*) = Find<void(Object*)>("Py_IncRef");
  Object* (*frame_of)(void*) = Find<Object*(void*)>("PyThreadState_GetFrame");
  Object* (*caller_of)(Object*) = Find<Object*(Object*)>("PyFrame_GetBack");
  Object* (*code_of)(Object*) = Find<Object*(Object*)>("PyFrame_GetCode");
  int (*line_of)(Object*) = Find<int(Object*)>("PyFrame_GetLineNumber");
  // Not in the stable interface, and null before 3.11.
  int (*instruction_of)(Object*) = Find<int(Object*)>("PyFrame_GetLasti");
  Object* (*attribute)(Object*, const char*) =
      Find<Object*(Object*, const char*)>("PyObject_GetAttrString");
  Object* (*encode)(Object*, const char*, const char*) =
      Find<Object*(Object*, const char*, const char*)>(
          "PyUnicode_AsEncodedString");
  char* (*bytes_of)(Object*) = Find<char*(Object*)>("PyBytes_AsString");

  std::string Text(Object* object, const char* name) const {
    Object* const value = attribute(object, name);
    Object* const bytes = encode(value, "utf-8", "backslashreplace");
    std::string text = bytes_of(bytes);
    release(bytes);
    release(value);
    return text;
  }
};

const Interpreter& Python() {
  static const Interpreter interpreter;
  return interpreter;
}

Owner OwnerOf(std::string_view file) {
  if (absl::StrContains(file, "/python/accel_vendors/") ||
      absl::StrContains(file, "/plug_ins/mlu/torch_mlu/") ||
      absl::StrContains(file, "/plug_ins/musa/torch_musa/"))
    return Owner::kPlatform;
  if (const size_t folder = file.rfind("-packages/");
      folder != std::string_view::npos &&
      (absl::EndsWith(file.substr(0, folder), "/site") ||
       absl::EndsWith(file.substr(0, folder), "/dist"))) {
    return absl::StartsWith(file.substr(folder), "-packages/torch/")
               ? Owner::kPlatform
               : Owner::kPackage;
  }
  const bool is_platform = absl::StrContains(file, "/lib/python3.") ||
                           absl::StrContains(file, "/lib64/python3.") ||
                           absl::StartsWith(file, "<frozen ") ||
                           absl::StartsWith(file, "<eval_with_key>");
  return is_platform ? Owner::kPlatform : Owner::kUser;
}

// A frame of this code object, with no line. The object is kept alive, so that
// its address never comes to mean other code.
const Frame* FunctionOf(Object* code) {
  using Functions = absl::flat_hash_map<Object*, const Frame*>;
  {
    const accel::internal::LockedGlobal<Functions> functions;
    if (const auto found = functions->find(code); found != functions->end())
      return found->second;
  }
  Python().retain(code);
  auto* const frame = new Frame{.function = Python().Text(code, "co_name"),
                                .file = Python().Text(code, "co_filename")};
  frame->owner = OwnerOf(frame->file);
  (*accel::internal::LockedGlobal<Functions>())[code] = frame;
  return frame;
}

// A function, and a line in it.
using Call = std::pair<const Frame*, int>;
// Innermost first.
using Calls = absl::InlinedVector<Call, 16>;

// Python finds a line by reading its function's table from the start.
Call CallOf(Object* frame, Object* code) {
  const Interpreter& python = Python();
  if (python.instruction_of == nullptr)
    return {FunctionOf(code), python.line_of(frame)};
  Call& call = accel::internal::ThreadLocal<absl::flat_hash_map<
      std::pair<Object*, int>, Call>>()[{code, python.instruction_of(frame)}];
  if (call.first == nullptr) call = {FunctionOf(code), python.line_of(frame)};
  return call;
}

Calls ReadCalls(void* thread) {
  const Interpreter& python = Python();
  const int lock_state = python.lock();
  // Reading a frame makes an object, and a collection could run any code.
  const bool was_collecting = python.stop_collecting() != 0;
  const absl::Cleanup restore = [&] {
    if (was_collecting) python.resume_collecting();
    python.unlock(lock_state);
  };
  Calls calls;
  for (Object* frame = python.frame_of(thread); frame != nullptr;) {
    Object* const code = python.code_of(frame);
    if (const Call call = CallOf(frame, code);
        call.first->owner != Owner::kPlatform)
      calls.push_back(call);
    python.release(code);
    python.release(std::exchange(frame, calls.size() < kMaxPythonFrames
                                            ? python.caller_of(frame)
                                            : nullptr));
  }
  return calls;
}

const void* ModuleAt(uintptr_t address) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(address), &info);
  return info.dli_fbase;
}

class PythonStack final : public Stack {
 public:
  using Key = std::pair<const NativeStack*, Calls>;

  explicit PythonStack(Key key) : key_(std::move(key)) {}

  bool is_python() const override { return true; }

 private:
  std::vector<Frame> Resolve() const override {
    const std::vector<uintptr_t>& addresses = key_.first->return_addresses();
    const auto interpreter = std::ranges::find(
        addresses, ModuleAt(reinterpret_cast<uintptr_t>(Python().is_running)),
        ModuleAt);
    std::vector<Frame> frames =
        Symbolize({addresses.data(),
                   static_cast<size_t>(interpreter - addresses.begin())});
    // An extension's frame is worth naming only if it has a line.
    for (Frame& frame : frames) {
      frame.owner = frame.owner == Owner::kUser && frame.line > 0
                        ? Owner::kPackage
                        : Owner::kPlatform;
    }
    for (const auto& [function, line] : key_.second)
      frames.emplace_back(*function).line = line;
    return frames;
  }

  const Key key_;
};

}  // namespace

const Stack* CapturePythonStack() {
  const Interpreter& python = Python();
  if (python.stop_collecting == nullptr || python.is_running() == 0)
    return nullptr;
  void* const thread = python.this_thread();
  if (thread == nullptr) return nullptr;
  const PythonStack::Key key{
      static_cast<const NativeStack*>(CaptureNativeStack()), ReadCalls(thread)};
  if (key.second.empty()) return nullptr;
  const accel::internal::LockedGlobal<
      absl::flat_hash_map<PythonStack::Key, const Stack*>>
      stacks;
  const Stack*& stack = (*stacks)[key];
  if (stack == nullptr) stack = new PythonStack(key);
  return stack;
}

}  // namespace accel::sim::internal
