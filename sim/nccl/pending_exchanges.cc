#include "accel/sim/nccl/pending_exchanges.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/sim/cuda/device.h"
#include "accel/sim/cuda/errors.h"
#include "accel/sim/nccl/call_site.h"

namespace accel::sim::internal::nccl {
namespace {

using Kind = Exchange::Kind;
using Mismatch = UnresolvedHazard::Mismatch;

// Another thread might yet make the missing call, so a deadlock must last.
constexpr int kSecondsOfDeadlock = 5;

// Zero until the first exchange can be made. A forked child has none.
std::atomic<pid_t> exchanging_process = 0;

Json HeadOf(const Exchange& exchange, const char* kind, const LetterKey& key) {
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

UnresolvedHazard::RanksCall CallOf(const Json& head) {
  return {head["rank"], head["call"], DecodedStack(head["stack"])};
}

LetterKey SeriesOf(LetterKey key) {
  std::get<4>(key) = 0;
  return key;
}

std::string SubjectOf(const Exchange& exchange, int64_t number) {
  return absl::StrCat(
      exchange.kind == Kind::kCollective ? "collective " : "message ", number,
      " of a group of ", exchange.member->size(), " ranks");
}

}  // namespace

LetterKey PendingExchanges::Pending::KeyFrom(int sender) const {
  return {member->group, sender, member->rank, kind == Kind::kCollective,
          number};
}

LetterKey PendingExchanges::Pending::KeyTo(int receiver) const {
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
  const PostOffice::Lock lock = office_.Enter();
  office_.Handle("part", [this](const Address& from, Letter letter) {
    complaints_.erase(from);
    const auto key = letter.head["key"].get<LetterKey>();
    letters_[key] = std::move(letter);
  });
  office_.Handle("departure", [this](const Address& /*from*/, Letter letter) {
    departures_[{letter.head["group"], letter.head["rank"]}] = {
        letter.head["how"], letter.head["call"], letter.head["stack"]};
  });
  office_.Handle("finished", [this](const Address& from, const Letter&) {
    finished_.insert(from);
  });
  office_.Handle("complaint", [this](const Address& from, Letter letter) {
    Complaint& last = complaints_[from];
    last.repeats = letter.head["is_stuck"] && letter.head == last.head
                       ? last.repeats + 1
                       : 0;
    last.head = std::move(letter.head);
  });
  office_.OnChange([this] { Advance(); });
  exchanging_process = getpid();
}

void PendingExchanges::Meet(const std::vector<Address>& processes) {
  const PostOffice::Lock lock = office_.Enter();
  peers_.insert(processes.begin(), processes.end());
}

void PendingExchanges::Add(std::vector<Exchange> exchanges) {
  PostOffice::Lock lock = office_.Enter();
  for (Exchange& exchange : exchanges) {
    Pending& added = *pending_.emplace_back(
        std::make_shared<Pending>(Pending{std::move(exchange)}));
    Member& member = *added.member;
    added.number = ++(added.kind == Kind::kCollective ? member.collectives
                      : added.kind == Kind::kSend
                          ? member.sends[added.parts.begin()->first]
                          : member.receives[added.senders[0]]);
    cuda::remote_work = this;
  }
  Advance();
  office_.Flush(lock);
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
    const LetterKey key = exchange.KeyTo(receiver);
    office_.Post(exchange.member->processes[receiver],
                 HeadOf(exchange, "part", key), part, exchange.data);
    last_posted_[SeriesOf(key)] = exchange.number;
  }
  exchange.data.reset();
  exchange.last_letter = office_.last_posted();
}

void PendingExchanges::Inspect(Pending& exchange) {
  // The process may end as soon as this is over, so its letters must have left.
  if (!office_.HasLeft(exchange.last_letter)) return;
  Member& member = *exchange.member;
  for (const int sender : exchange.senders) {
    const auto letter = letters_.find(exchange.KeyFrom(sender));
    if (member.failure || letter == letters_.end() ||
        letter->second.head["terms"] == exchange.terms)
      continue;
    const Json& head = letter->second.head;
    exchange.hazard = UnresolvedHazard::CollectiveMismatch(
        Mismatch::kOfOneCall, SubjectOf(exchange, exchange.number),
        CallOf(exchange), CallOf(head));
    member.failure = {
        kInvalidUsage,
        absl::StrCat("rank ", member.rank, " called ", exchange.call,
                     " where rank ", sender, " called ",
                     head["call"].get<std::string>())};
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
                         !office_.IsGone(process)))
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
    return letters_.contains(exchange.KeyFrom(sender));
  });
  return missing;
}

// A failed exchange stays until someone waits for it, or no wait would fail.
void PendingExchanges::Settle() {
  for (const Pointer& exchange : pending_) {
    if (exchange->stage == Stage::kFailed) {
      if (exchange->hazard)
        cuda::TheMachine().Report(
            *std::exchange(exchange->hazard, std::nullopt));
      Announce(*exchange->member->failure);
    }
    if (exchange->stage != Stage::kComplete) continue;
    std::vector<std::string_view> parts;
    parts.reserve(exchange->senders.size());
    for (const int sender : exchange->senders)
      parts.emplace_back(letters_.at(exchange->KeyFrom(sender)).body);
    if (exchange->take) exchange->take(parts);
    for (const int sender : exchange->senders)
      letters_.erase(exchange->KeyFrom(sender));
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
  if (pending_.empty()) cuda::remote_work = nullptr;
}

PendingExchanges::Pending& PendingExchanges::HoldingUp(Pending& exchange) {
  const auto earlier =
      std::ranges::find_if(pending_, [&](const Pointer& other) {
        return other->stage == Stage::kOpen && other->ComesBefore(exchange);
      });
  return earlier != pending_.end() ? **earlier : exchange;
}

// Whether this process, whose host is waiting, sends that letter only after
// `obstacle` is over.
bool PendingExchanges::MustWaitFor(const LetterKey& letter,
                                   const Pending& obstacle) const {
  // The complaint may be an old one.
  if (const auto last = last_posted_.find(SeriesOf(letter));
      last != last_posted_.end() && std::get<4>(letter) <= last->second)
    return false;
  const int receiver = std::get<2>(letter);
  const auto sender =
      std::ranges::find_if(pending_, [&](const Pointer& exchange) {
        return exchange->parts.contains(receiver) &&
               exchange->KeyTo(receiver) == letter;
      });
  return sender == pending_.end() || obstacle.ComesBefore(**sender);
}

// Two processes are deadlocked if each waits for a letter that the other can
// send only after its own wait. Each works that out for itself, and says so.
void PendingExchanges::LookForDeadlock(Pending& obstacle) {
  if (!office_.HasLeft(office_.last_posted())) return;
  Member& member = *obstacle.member;
  for (const int sender : MissingSenders(obstacle)) {
    const Address& process = member.processes[sender];
    if (process == office_.address()) continue;
    const auto complaint = complaints_.find(process);
    const bool is_stuck =
        complaint != complaints_.end() &&
        MustWaitFor(complaint->second.head["key"].get<LetterKey>(), obstacle);
    if (is_stuck && complaint->second.repeats >= kSecondsOfDeadlock &&
        !member.failure) {
      const Json& head = complaint->second.head;
      obstacle.hazard = UnresolvedHazard::CollectiveMismatch(
          Mismatch::kOfOrder, "the order of two calls", CallOf(obstacle),
          CallOf(head));
      member.failure = {
          kInvalidUsage,
          absl::StrCat("rank ", member.rank, " is waiting in ", obstacle.call,
                       " for rank ", sender, ", which is waiting for it in ",
                       head["call"].get<std::string>())};
    }
    Json head = HeadOf(obstacle, "complaint", obstacle.KeyFrom(sender));
    head["is_stuck"] = is_stuck;
    office_.Post(process, std::move(head));
  }
}

void PendingExchanges::Await(PostOffice::Lock& lock, Pending& exchange) {
  const auto is_over = [&] {
    return exchange.stage != Stage::kHeld && exchange.stage != Stage::kOpen;
  };
  for (int seconds = 1; !office_.WaitASecond(lock, is_over); ++seconds) {
    Pending& obstacle = HoldingUp(exchange);
    LookForDeadlock(obstacle);
    if (const int patience = Patience();
        seconds >= patience && !obstacle.member->failure)
      obstacle.member->failure = {
          kRemoteError,
          absl::StrCat("rank ", obstacle.member->rank, " called ",
                       obstacle.call, ", and rank ",
                       absl::StrJoin(MissingSenders(obstacle), ", "),
                       " did not join it", AfterWaiting(patience))};
    office_.NoteChange();
  }
}

void PendingExchanges::FinishChosen(Choice choice) {
  PostOffice::Lock lock = office_.Enter();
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
    throw Failure(*member.failure);
  }
}

void PendingExchanges::Finish(Filter filter) {
  try {
    FinishChosen([&](const Pending& exchange) {
      return exchange.operation.device != nullptr && filter(exchange.operation);
    });
  } catch (const Failure& failure) {
    throw cuda::Failure(cuda::kLaunchFailure,
                        absl::StrCat("NCCL: ", failure.what()));
  }
}

void PendingExchanges::FinishAllOf(const Member& member) {
  FinishChosen([&](const Pending& exchange) {
    return exchange.member.get() == &member;
  });
}

// A failure is ready too: a loop that polls must go on to the wait that fails.
std::optional<PendingExchanges::Time> PendingExchanges::OldestUnready(
    Filter filter) {
  PostOffice::Lock lock = office_.Enter();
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
  const PostOffice::Lock lock = office_.Enter();
  return member.has_program_heard;
}

std::optional<Failure> PendingExchanges::FailureOf(const Member& member) {
  PostOffice::Lock lock = office_.Enter();
  Settle();
  return member.failure;
}

void PendingExchanges::Leave(Member& member, const Departure& departure) {
  PostOffice::Lock lock = office_.Enter();
  Settle();
  Drop([&](const Pending& exchange) {
    return exchange.member.get() == &member;
  });
  // After a failure it could not have made another call.
  const std::string call = member.failure ? "" : departure.call;
  if (!member.failure)
    member.failure = {kInvalidUsage,
                      absl::StrCat("the communicator was ", departure.how)};
  std::erase_if(letters_, [&](const auto& letter) {
    return std::get<0>(letter.first) == member.group &&
           std::get<2>(letter.first) == member.rank;
  });
  for (const Address& process : member.processes)
    office_.Post(process, {{"kind", "departure"},
                           {"group", member.group},
                           {"rank", member.rank},
                           {"how", departure.how},
                           {"call", call},
                           {"stack", departure.stack}});
  office_.NoteChange();
  office_.Flush(lock);
}

void PendingExchanges::LeaveAtExit(int status) {
  pid_t process = getpid();
  if (status == 0 && exchanging_process.compare_exchange_strong(process, 0))
    Get().FinishProcess();
}

// A program may end with a collective that it never waits for. Whether that has
// a match must not depend on which rank is the quicker.
void PendingExchanges::FinishProcess() {
  try {
    FinishChosen([](const Pending& exchange) {
      return !exchange.member->has_program_heard;
    });
  } catch (const Failure& failure) {
    // The others learn of this as of a crash.
    cuda::TheMachine().Stop(absl::StrCat(
        "a process ended with a collective undone: ", failure.what()));
  }
  PostOffice::Lock lock = office_.Enter();
  for (const Address& process : peers_)
    office_.Post(process, {{"kind", "finished"}});
  office_.Flush(lock);
}

}  // namespace accel::sim::internal::nccl
