#include "accel/sim/nccl/post_office.h"

#include <unistd.h>

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/device/environment.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/nccl/results.h"

namespace accel::sim::internal::nccl {
namespace {

constexpr char kPatienceVariable[] = "ACCEL_NCCL_TIMEOUT";

std::string Setting(std::string_view variable) {
  return std::string(absl::StripAsciiWhitespace(
      Environment::OfProcess().Get(variable).value_or("")));
}

}  // namespace

PostOffice& PostOffice::Get() {
  static auto* const office = new PostOffice;
  static const pid_t process = getpid();
  if (getpid() != process) {
    NoteRefusal("NCCL in a forked process", Refused::kWork);
    throw Failure(kInvalidUsage,
                  "using NCCL in a process that was forked after its first "
                  "call is not simulated; use spawn");
  }
  return *office;
}

PostOffice::PostOffice()
    : network_(Setting("NCCL_SOCKET_IFNAME"), Patience(),
               {.on_letter =
                    [this](const Address& from, Letter letter) {
                      const Lock lock = Enter();
                      const auto handler =
                          handlers_.find(letter.head.value("kind", ""));
                      if (handler != handlers_.end())
                        handler->second(from, std::move(letter));
                      NoteChange();
                    },
                .on_gone =
                    [this](const Address& process) {
                      const Lock lock = Enter();
                      gone_.insert(process);
                      NoteChange();
                    }}) {
  StartThread([this] { Deliver(); });
}

void PostOffice::Handle(const std::string& kind, Handler handler) {
  handlers_[kind] = std::move(handler);
}

void PostOffice::Post(Address to, Json head, std::string_view body,
                      std::shared_ptr<const void> owner) {
  outbox_.push_back({std::move(to), std::move(head), body, std::move(owner)});
  ++posted_;
  changed_.notify_all();
}

void PostOffice::Flush(Lock& lock) {
  changed_.wait(lock, [this, last = posted_] { return HasLeft(last); });
}

void PostOffice::NoteChange() {
  if (react_) react_();
  changed_.notify_all();
}

void PostOffice::Deliver() {
  for (Lock lock = Enter();;) {
    changed_.wait(lock, [this] { return !outbox_.empty(); });
    const Outgoing letter = std::move(outbox_.front());
    outbox_.pop_front();
    lock.unlock();
    const bool is_sent = network_.Send(letter.to, letter.head, letter.body);
    lock.lock();
    // A process that has just ended may have letters on their way here still.
    const auto now = std::chrono::steady_clock::now();
    if (!is_sent &&
        now - unreachable_.try_emplace(letter.to, now).first->second >
            std::chrono::seconds(2))
      gone_.insert(letter.to);
    ++sent_;
    NoteChange();
  }
}

int Patience() {
  const std::string text = Setting(kPatienceVariable);
  const std::optional<int> seconds =
      text.empty() ? 600 : accel::internal::ParseDigits(text);
  if (seconds > 0) return *seconds;
  throw Failure(
      kInvalidUsage,
      absl::StrCat(kPatienceVariable, "=", accel::internal::Quote(text),
                   " is not a whole number of seconds above 0"));
}

std::string AfterWaiting(int seconds) {
  return absl::StrCat(" within ", seconds, " s; ", kPatienceVariable,
                      " sets that limit");
}

}  // namespace accel::sim::internal::nccl
