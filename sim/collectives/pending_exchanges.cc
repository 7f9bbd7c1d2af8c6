#include "accel/sim/collectives/pending_exchanges.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/sim/collectives/call_site.h"
#include "accel/sim/machine/active_machine.h"

namespace accel::sim::internal::collectives {
namespace {

using Kind = Exchange::Kind;
using Mismatch = UnresolvedHazard::Mismatch;

// Another thread might yet make the missing call, so a deadlock must last.
constexpr int kSecondsOfDeadlock = 5;

// Zero until the first exchange can be made. A forked child has none.
std::atomic<pid_t> exchanging_process = 0;

Json HeaderOf(const Exchange& exchange, const char* kind,
              const MessageKey& key) {
  return {{"kind", kind},
          {"key", key},
          {"rank", exchange.member->rank},
          {"call", exchange.call},
          {"terms", exchange.terms},
          {"stack", exchange.stack}};
}

UnresolvedHazard::RanksCall CallOf(const Exchange& own) {
  return {own.member->rank, own.call, DecodedStack(std::string(own.stack))};
}

UnresolvedHazard::RanksCall CallOf(const Json& header) {
  return {header["rank"], header["call"], DecodedStack(header["stack"])};
}

MessageKey SeriesOf(MessageKey key) {
  std::get<4>(key) = 0;
  return key;
}

std::string SubjectOf(const Exchange& exchange, int64_t number) {
  return absl::StrCat(
      exchange.kind == Kind::kCollective ? "collective " : "message ", number,
      " of a group of ", exchange.member->size(), " ranks");
}

}  // namespace

MessageKey PendingExchanges::Pending::KeyFrom(int sender) const {
  return {member->group, sender, member->rank, kind == Kind::kCollective,
          number};
}

MessageKey PendingExchanges::Pending::KeyTo(int receiver) const {
  return {member->group, member->rank, receiver, kind == Kind::kCollective,
          number};
}

// One with no device is the host's own, such as a split.
bool PendingExchanges::Pending::ComesBefore(const Pending& other) const {
  return operation.device != nullptr && operation.end.IsBefore(other.after);
}

PendingExchanges& PendingExchanges::Get() {
  static auto* const exchanges = new PendingExchanges;
  return *exchanges;
}

PendingExchanges::PendingExchanges() {
  const Transport::Lock lock = transport_.Enter();
  transport_.Handle("part", [this](const Address& from, Message message) {
    probes_.erase(from);
    const auto key = message.header["key"].get<MessageKey>();
    messages_[key] = std::move(message);
  });
  transport_.Handle("departure", [this](const Address& /*from*/,
                                        Message message) {
    departures_[{message.header["group"], message.header["rank"]}] = {
        message.header["how"], message.header["call"], message.header["stack"]};
  });
  transport_.Handle("finished", [this](const Address& from, const Message&) {
    finished_.insert(from);
  });
  transport_.Handle("deadlock_probe", [this](const Address& from,
                                             Message message) {
    DeadlockProbe& last = probes_[from];
    last.repeats = message.header["is_stuck"] && message.header == last.header
                       ? last.repeats + 1
                       : 0;
    last.header = std::move(message.header);
  });
  transport_.OnChange([this] { Advance(); });
  exchanging_process = getpid();
}

void PendingExchanges::Meet(const std::vector<Address>& processes) {
  const Transport::Lock lock = transport_.Enter();
  peers_.insert(processes.begin(), processes.end());
}

void PendingExchanges::Add(std::vector<Exchange> exchanges) {
  Transport::Lock lock = transport_.Enter();
  for (Exchange& exchange : exchanges) {
    Pending& added = *pending_.emplace_back(
        std::make_shared<Pending>(Pending{std::move(exchange)}));
    Member& member = *added.member;
    added.number = ++(added.kind == Kind::kCollective ? member.collectives
                      : added.kind == Kind::kSend
                          ? member.sends[added.parts.begin()->first]
                          : member.receives[added.senders[0]]);
    ActiveMachine()->remote_work().SetCollectives(this);
  }
  Advance();
  transport_.Flush(lock);
  Settle();
}

void PendingExchanges::Advance() {
  std::vector<const Pending*> open;
  for (const Pointer& exchange : pending_) {
    if (exchange->stage == Stage::kHeld &&
        std::ranges::none_of(open, [&](const Pending* earlier) {
          return earlier->ComesBefore(*exchange);
        }))
      Start(*exchange);
    if (exchange->stage == Stage::kOpen) Inspect(*exchange);
    if (exchange->stage == Stage::kOpen) open.push_back(exchange.get());
  }
}

void PendingExchanges::Start(Pending& exchange) {
  exchange.stage = Stage::kOpen;
  if (exchange.member->failure) return;
  for (const auto& [receiver, part] : exchange.parts) {
    const MessageKey key = exchange.KeyTo(receiver);
    transport_.Enqueue(exchange.member->processes[receiver],
                       HeaderOf(exchange, "part", key), part, exchange.data);
    last_enqueued_[SeriesOf(key)] = exchange.number;
  }
  exchange.data.reset();
  exchange.last_message = transport_.last_enqueued();
}

void PendingExchanges::Inspect(Pending& exchange) {
  // The process may end as soon as this is over, so its messages must have
  // left.
  if (!transport_.IsSent(exchange.last_message)) return;
  Member& member = *exchange.member;
  for (const int sender : exchange.senders) {
    const auto message = messages_.find(exchange.KeyFrom(sender));
    if (member.failure || message == messages_.end() ||
        message->second.header["terms"] == exchange.terms)
      continue;
    const Json& header = message->second.header;
    exchange.hazard = UnresolvedHazard::CollectiveMismatch(
        Mismatch::kOfOneCall, SubjectOf(exchange, exchange.number),
        CallOf(exchange), CallOf(header));
    member.failure = {
        kInvalidUsage,
        absl::StrCat("rank ", member.rank, " called ", exchange.call,
                     " where rank ", sender, " called ",
                     header["call"].get<std::string>())};
  }
  const std::vector<int> missing = MissingSenders(exchange);
  for (const int sender : missing) FailIfGone(exchange, sender);
  if (member.failure) {
    exchange.stage = Stage::kFailed;
  } else if (missing.empty()) {
    exchange.stage = Stage::kComplete;
  }
}

// A rank that left in good order has skipped the call, which is the program's
// mistake. One that died or gave up has a failure of its own.
void PendingExchanges::FailIfGone(Pending& exchange, int sender) {
  Member& member = *exchange.member;
  const Address& process = member.processes[sender];
  const auto found = departures_.find({member.group, sender});
  const bool has_departed = found != departures_.end();
  if (member.failure || (!has_departed && !finished_.contains(process) &&
                         !transport_.IsGone(process)))
    return;
  const Departure departure =
      has_departed
          ? found->second
          : Departure{.call = finished_.contains(process) ? "exit" : ""};
  member.failure = {
      kRemoteError,
      absl::StrCat(
          "rank ", member.rank, " is waiting in ", exchange.call, " for rank ",
          sender, ", which has ",
          has_departed ? departure.how + " its communicator" : "ended")};
  if (departure.call.empty()) return;
  exchange.hazard = UnresolvedHazard::CollectiveMismatch(
      Mismatch::kSkipped, SubjectOf(exchange, exchange.number),
      CallOf(exchange),
      {sender, departure.call,
       departure.stack.empty() ? nullptr : DecodedStack(departure.stack)});
}

std::vector<int> PendingExchanges::MissingSenders(
    const Pending& exchange) const {
  std::vector<int> missing = exchange.senders;
  std::erase_if(missing, [&](int sender) {
    return messages_.contains(exchange.KeyFrom(sender));
  });
  return missing;
}

// A failed exchange stays until someone waits for it, or no wait would fail.
void PendingExchanges::Settle() {
  for (const Pointer& exchange : pending_) {
    if (exchange->stage == Stage::kFailed) {
      if (exchange->hazard)
        ActiveMachine()->Report(*std::exchange(exchange->hazard, std::nullopt));
      Announce(*exchange->member->failure);
    }
    if (exchange->stage != Stage::kComplete) continue;
    std::vector<std::string_view> parts;
    parts.reserve(exchange->senders.size());
    for (const int sender : exchange->senders)
      parts.emplace_back(messages_.at(exchange->KeyFrom(sender)).body);
    if (exchange->take) exchange->take(parts);
    for (const int sender : exchange->senders)
      messages_.erase(exchange->KeyFrom(sender));
  }
  Drop([](const Pending& exchange) {
    return exchange.stage == Stage::kComplete;
  });
}

void PendingExchanges::Drop(Choice choice) {
  std::erase_if(pending_, [&](const Pointer& exchange) {
    if (!choice(*exchange)) return false;
    if (exchange->stage != Stage::kFailed) exchange->stage = Stage::kOver;
    return true;
  });
  if (pending_.empty()) ActiveMachine()->remote_work().SetCollectives(nullptr);
}

PendingExchanges::Pending& PendingExchanges::HoldingUp(Pending& exchange) {
  const auto earlier =
      std::ranges::find_if(pending_, [&](const Pointer& other) {
        return other->stage == Stage::kOpen && other->ComesBefore(exchange);
      });
  return earlier != pending_.end() ? **earlier : exchange;
}

// Whether this process, whose host is waiting, sends that message only after
// `obstacle` is over.
bool PendingExchanges::MustWaitFor(const MessageKey& message,
                                   const Pending& obstacle) const {
  // The probe may be an old one.
  if (const auto last = last_enqueued_.find(SeriesOf(message));
      last != last_enqueued_.end() && std::get<4>(message) <= last->second)
    return false;
  const int receiver = std::get<2>(message);
  const auto sender =
      std::ranges::find_if(pending_, [&](const Pointer& exchange) {
        return exchange->parts.contains(receiver) &&
               exchange->KeyTo(receiver) == message;
      });
  return sender == pending_.end() || obstacle.ComesBefore(**sender);
}

// Two processes are deadlocked if each waits for a message that the other can
// send only after its own wait. Each works that out for itself, and says so.
void PendingExchanges::LookForDeadlock(Pending& obstacle) {
  if (!transport_.IsSent(transport_.last_enqueued())) return;
  Member& member = *obstacle.member;
  for (const int sender : MissingSenders(obstacle)) {
    const Address& process = member.processes[sender];
    if (process == transport_.address()) continue;
    const auto probe = probes_.find(process);
    const bool is_stuck =
        probe != probes_.end() &&
        MustWaitFor(probe->second.header["key"].get<MessageKey>(), obstacle);
    if (is_stuck && probe->second.repeats >= kSecondsOfDeadlock &&
        !member.failure) {
      const Json& header = probe->second.header;
      obstacle.hazard = UnresolvedHazard::CollectiveMismatch(
          Mismatch::kOfOrder, "the order of two calls", CallOf(obstacle),
          CallOf(header));
      member.failure = {
          kInvalidUsage,
          absl::StrCat("rank ", member.rank, " is waiting in ", obstacle.call,
                       " for rank ", sender, ", which is waiting for it in ",
                       header["call"].get<std::string>())};
    }
    Json header =
        HeaderOf(obstacle, "deadlock_probe", obstacle.KeyFrom(sender));
    header["is_stuck"] = is_stuck;
    transport_.Enqueue(process, std::move(header));
  }
}

void PendingExchanges::Await(Transport::Lock& lock, Pending& exchange) {
  const auto is_over = [&] {
    return exchange.stage != Stage::kHeld && exchange.stage != Stage::kOpen;
  };
  for (int seconds = 1; !transport_.WaitASecond(lock, is_over); ++seconds) {
    Pending& obstacle = HoldingUp(exchange);
    LookForDeadlock(obstacle);
    if (const int timeout = TimeoutSeconds();
        seconds >= timeout && !obstacle.member->failure)
      obstacle.member->failure = {
          kRemoteError,
          absl::StrCat("rank ", obstacle.member->rank, " called ",
                       obstacle.call, ", and rank ",
                       absl::StrJoin(MissingSenders(obstacle), ", "),
                       " did not join it", AfterWaiting(timeout))};
    transport_.NoteChange();
  }
}

std::shared_ptr<Member> PendingExchanges::FinishChosen(Choice choice) {
  Transport::Lock lock = transport_.Enter();
  std::vector<Pointer> chosen;
  std::ranges::copy_if(pending_, std::back_inserter(chosen),
                       [&](const Pointer& each) { return choice(*each); });
  for (const Pointer& exchange : chosen) {
    Await(lock, *exchange);
    Settle();
    if (exchange->stage != Stage::kFailed) continue;
    Member& member = *exchange->member;
    member.has_program_heard = true;
    Drop([&](const Pending& other) {
      return other.member.get() == &member && other.stage == Stage::kFailed;
    });
    return exchange->member;
  }
  return nullptr;
}

void PendingExchanges::Finish(RemoteFilter filter) {
  const std::shared_ptr<Member> failed =
      FinishChosen([&](const Pending& exchange) {
        return exchange.operation.device != nullptr &&
               filter(exchange.operation);
      });
  if (failed != nullptr) failed->fail_wait(*failed->failure);
}

void PendingExchanges::FinishAllOf(const Member& member) {
  if (FinishChosen([&](const Pending& exchange) {
        return exchange.member.get() == &member;
      }))
    throw Failure(*member.failure);
}

// A failure is ready too: a loop that polls must go on to the wait that fails.
std::optional<PendingExchanges::Time> PendingExchanges::OldestUnready(
    RemoteFilter filter) {
  Transport::Lock lock = transport_.Enter();
  Settle();
  const auto oldest =
      std::ranges::find_if(pending_, [&](const Pointer& exchange) {
        return exchange->stage != Stage::kFailed &&
               exchange->operation.device != nullptr &&
               filter(exchange->operation);
      });
  if (oldest == pending_.end()) return std::nullopt;
  return (*oldest)->queued_at;
}

bool PendingExchanges::HasProgramHeardOfFailure(const Member& member) {
  const Transport::Lock lock = transport_.Enter();
  return member.has_program_heard;
}

std::optional<Failure> PendingExchanges::FailureOf(const Member& member) {
  Transport::Lock lock = transport_.Enter();
  Settle();
  return member.failure;
}

void PendingExchanges::Leave(Member& member, const Departure& departure) {
  Transport::Lock lock = transport_.Enter();
  Settle();
  Drop([&](const Pending& exchange) {
    return exchange.member.get() == &member;
  });
  // After a failure it could not have made another call.
  const std::string call = member.failure ? "" : departure.call;
  if (!member.failure)
    member.failure = {kInvalidUsage,
                      absl::StrCat("the communicator was ", departure.how)};
  std::erase_if(messages_, [&](const auto& message) {
    return std::get<0>(message.first) == member.group &&
           std::get<2>(message.first) == member.rank;
  });
  for (const Address& process : member.processes)
    transport_.Enqueue(process, {{"kind", "departure"},
                                 {"group", member.group},
                                 {"rank", member.rank},
                                 {"how", departure.how},
                                 {"call", call},
                                 {"stack", departure.stack}});
  transport_.NoteChange();
  transport_.Flush(lock);
}

void PendingExchanges::LeaveAtExit(int status) {
  pid_t process = getpid();
  if (status == 0 && exchanging_process.compare_exchange_strong(process, 0))
    Get().FinishProcess();
}

// A program may end with a collective that it never waits for. Whether that has
// a match must not depend on which rank is the quicker.
void PendingExchanges::FinishProcess() {
  const std::shared_ptr<Member> failed =
      FinishChosen([](const Pending& exchange) {
        return !exchange.member->has_program_heard;
      });
  // The others learn of this as of a crash.
  if (failed != nullptr)
    ActiveMachine()->Stop(absl::StrCat(
        "a process ended with a collective undone: ", failed->failure->what()));
  Transport::Lock lock = transport_.Enter();
  for (const Address& process : peers_)
    transport_.Enqueue(process, {{"kind", "finished"}});
  transport_.Flush(lock);
}

}  // namespace accel::sim::internal::collectives
