#include "accel/sim/report/python_stack.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"

#include "accel/base/guarded.h"
#include "accel/base/thread_local.h"
#include "accel/sim/report/native_stack.h"
#include "accel/sim/report/stack_budget.h"
#include "accel/sim/report/symbolize.h"

namespace accel::sim::internal {
namespace {

using Owner = Frame::Owner;

constexpr size_t kMaxPythonFrames = 64;
constexpr size_t kMostCodeObjects = 8192;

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

  ModuleRange module = ModuleAround(reinterpret_cast<void*>(is_running));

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

Owner OwnerOf(const Frame& frame) {
  if (frame.is_generated()) return Owner::kPackage;
  const std::string_view file = frame.file;
  // The first is how Inductor launches a kernel.
  if ((frame.function == "launcher" && file == "<string>") ||
      absl::EndsWith(file, "/python/accel_torch_hook.py") ||
      absl::StrContains(file, "/python/accel_compilers/") ||
      absl::StrContains(file, "/python/accel_vendors/") ||
      absl::StrContains(file, "/plug_ins/mlu/torch_mlu/") ||
      absl::StrContains(file, "/plug_ins/musa/torch_musa/"))
    return Owner::kPlatform;
  if (const size_t folder = file.rfind("-packages/");
      folder != std::string_view::npos &&
      (absl::EndsWith(file.substr(0, folder), "/site") ||
       absl::EndsWith(file.substr(0, folder), "/dist"))) {
    return absl::StartsWith(file.substr(folder), "-packages/torch/") ||
                   absl::StartsWith(file.substr(folder), "-packages/triton/")
               ? Owner::kPlatform
               : Owner::kPackage;
  }
  const bool is_platform = absl::StrContains(file, "/lib/python3.") ||
                           absl::StrContains(file, "/lib64/python3.") ||
                           absl::StartsWith(file, "<frozen ") ||
                           absl::StartsWith(file, "<eval_with_key>");
  return is_platform ? Owner::kPlatform : Owner::kUser;
}

struct Functions {
  // Each object is kept alive, so that its address means no other code.
  absl::flat_hash_map<Object*, const Frame*> by_code;
  // By name and file.
  std::map<std::pair<std::string, std::string>, Frame> frames;
};
using LockedFunctions = accel::internal::LockedGlobal<Functions>;

// How often the code objects have been let go of.
std::atomic<int> releases_of_code = 0;

// A program may compile new code at each step.
void ReleaseCodeIfPlentiful() {
  absl::flat_hash_map<Object*, const Frame*> released;
  {
    const LockedFunctions functions;
    if (functions->by_code.size() < kMostCodeObjects) return;
    released.swap(functions->by_code);
    ++releases_of_code;
  }
  for (const auto& [code, frame] : released) Python().release(code);
}

// A frame of this code object, with no line.
const Frame* FunctionOf(Object* code) {
  if (const LockedFunctions functions; functions->by_code.contains(code))
    return functions->by_code[code];
  ReleaseCodeIfPlentiful();
  Python().retain(code);
  Frame frame{.function = Python().Text(code, "co_name"),
              .file = Python().Text(code, "co_filename")};
  frame.owner = OwnerOf(frame);
  const LockedFunctions functions;
  return functions->by_code[code] =
             &functions->frames.try_emplace({frame.function, frame.file}, frame)
                  .first->second;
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
  struct Known {
    int releases = 0;
    absl::flat_hash_map<std::pair<Object*, int>, Call> calls;
  };
  auto& known = accel::internal::ThreadLocal<Known>();
  if (const int now = releases_of_code;
      std::exchange(known.releases, now) != now)
    known.calls.clear();
  const std::pair place(code, python.instruction_of(frame));
  if (const auto found = known.calls.find(place); found != known.calls.end())
    return found->second;
  const Call call(FunctionOf(code), python.line_of(frame));
  return known.calls[place] = call;
}

// multiprocessing starts a process with a `python -c` command of its own.
bool StartsWorker(const Frame& caller, const Frame* callee) {
  return caller.file == "<string>" && callee != nullptr &&
         (absl::EndsWith(callee->file, "/multiprocessing/spawn.py") ||
          absl::EndsWith(callee->file, "/multiprocessing/forkserver.py"));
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
  Call innermost;
  const Frame* callee = nullptr;
  for (Object* frame = python.frame_of(thread); frame != nullptr;) {
    Object* const code = python.code_of(frame);
    const Call call = CallOf(frame, code);
    if (innermost.first == nullptr) innermost = call;
    if (call.first->owner != Owner::kPlatform &&
        !StartsWorker(*call.first, callee))
      calls.push_back(call);
    callee = call.first;
    python.release(code);
    python.release(std::exchange(frame, calls.size() < kMaxPythonFrames
                                            ? python.caller_of(frame)
                                            : nullptr));
  }
  if (calls.empty() && innermost.first != nullptr) calls.push_back(innermost);
  return calls;
}

class PythonStack final : public Stack {
 public:
  using Key = std::pair<const NativeStack*, Calls>;

  explicit PythonStack(Key key) : key_(std::move(key)) {}

  bool is_python() const override { return true; }
  bool is_python_of_platform() const override {
    return key_.second[0].first->owner == Owner::kPlatform;
  }
  bool is_generated() const override { return is_generated_; }

 private:
  std::vector<Frame> Resolve() const override {
    std::vector<Frame> frames = Symbolize(key_.first->return_addresses());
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
  const bool is_generated_ = key_.second[0].first->is_generated();
};

}  // namespace

const Stack* CapturePythonStack() {
  const Interpreter& python = Python();
  if (python.stop_collecting == nullptr || python.is_running() == 0)
    return nullptr;
  void* const thread = python.this_thread();
  if (thread == nullptr) return nullptr;
  PythonStack::Key key{CaptureNativeStackUnder(python.module),
                       ReadCalls(thread)};
  Calls& calls = key.second;
  if (calls.empty()) return nullptr;
  const accel::internal::LockedGlobal<
      absl::flat_hash_map<PythonStack::Key, const Stack*>>
      stacks;
  if (const auto found = stacks->find(key); found != stacks->end())
    return found->second;
  const auto users = std::ranges::find(
      calls, Owner::kUser, [](const Call& call) { return call.first->owner; });
  ShortenToBudget(calls, users - calls.begin() + 1, stacks->size());
  const Stack*& stack = (*stacks)[key];
  if (stack == nullptr) stack = new PythonStack(key);
  return stack;
}

bool IsPythonEnding() {
  const Interpreter& python = Python();
  return python.is_running != nullptr && python.is_running() == 0 &&
         !LockedFunctions()->frames.empty();
}

}  // namespace accel::sim::internal
