// The exchanges that this process has queued and not yet finished.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

#include "accel/sim/collectives/exchange.h"
#include "accel/sim/collectives/transport.h"
#include "accel/sim/machine/remote_work.h"
#include "accel/sim/report/wording.h"

namespace accel::sim::internal::collectives {

// Messages move in the background. Results are written, and failures reported,
// only by a thread that calls in. Thread-safe.
class PendingExchanges final : public PendingCollectives {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // How a rank left its communicator.
  struct Departure {
    // A verb, such as "aborted".
    std::string how;
    // Set if it had made every call that it meant to. It is then the call that
    // it left by, with its stack as Encoded gives it, if there is one.
    std::string call;
    std::string stack;
  };

  static PendingExchanges& Get();
  // A process that ends well first finishes its exchanges. It then tells the
  // others that it will make no more.
  static void LeaveAtExit(int status);

  // They will be told if this process ends well.
  void Meet(const std::vector<Address>& processes);

  // Returns once the messages of those that can start have left.
  void Add(std::vector<Exchange> exchanges);

  void Finish(RemoteFilter filter) override;
  std::optional<Time> OldestUnready(RemoteFilter filter) override;
  // Blocks for all of the member's. It throws the Failure of one that fails.
  void FinishAllOf(const Member& member);
  // Empty unless one of the member's has failed.
  std::optional<Failure> FailureOf(const Member& member);
  bool HasProgramHeardOfFailure(const Member& member);

  // Drops the member's exchanges, and tells the other ranks not to wait for it.
  void Leave(Member& member, const Departure& departure);

 private:
  struct Pending : Exchange {
    enum class Stage { kHeld, kOpen, kComplete, kFailed, kOver };

    MessageKey KeyFrom(int sender) const;
    MessageKey KeyTo(int receiver) const;
    bool ComesBefore(const Pending& other) const;

    Stage stage = Stage::kHeld;
    Time queued_at = std::chrono::steady_clock::now();
    int64_t number = 0;
    // The last of its own messages.
    int64_t last_message = 0;
    std::optional<UnresolvedHazard> hazard;
  };
  using Stage = Pending::Stage;
  using Pointer = std::shared_ptr<Pending>;
  using Choice = absl::FunctionRef<bool(const Pending&)>;

  PendingExchanges();

  // These need the transport's lock.
  void Advance();
  void Start(Pending& exchange);
  void Inspect(Pending& exchange);
  void FailIfGone(Pending& exchange, int sender);
  std::vector<int> MissingSenders(const Pending& exchange) const;
  void Settle();
  void Await(Transport::Lock& lock, Pending& exchange);
  Pending& HoldingUp(Pending& exchange);
  bool MustWaitFor(const MessageKey& message, const Pending& obstacle) const;
  void LookForDeadlock(Pending& obstacle);
  void Drop(Choice choice);

  // Returns the member of the first that fails, or else null.
  std::shared_ptr<Member> FinishChosen(Choice choice);
  void FinishProcess();

  Transport& transport_ = Transport::Get();
  // Oldest first.
  std::list<Pointer> pending_;
  std::map<MessageKey, Message> messages_;
  // The number of the last message of each series, by its key with number 0.
  std::map<MessageKey, int64_t> last_enqueued_;
  // By group and rank.
  std::map<std::pair<uint64_t, int>, Departure> departures_;
  // Those that have ended well, and every process that this one has met.
  std::set<Address> finished_;
  std::set<Address> peers_;

  // What a process that is waiting for this one last said, and how often in a
  // row it has said that it can go no further.
  struct DeadlockProbe {
    Json header;
    int repeats = 0;
  };
  std::map<Address, DeadlockProbe> probes_;
};

}  // namespace accel::sim::internal::collectives
