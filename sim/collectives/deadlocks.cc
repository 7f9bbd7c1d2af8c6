#include "accel/sim/collectives/deadlocks.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/base/text.h"

namespace accel::sim::internal::collectives {
namespace {

// A thread that has made no call so far might yet make the missing one.
constexpr std::chrono::seconds kPatienceWithThreads(5);

bool AnyStep(const Json& ring, const char* key, const Json& value) {
  return std::ranges::any_of(
      ring, [&](const Json& step) { return step[key] == value; });
}

Deadlocks::Verdict VerdictOn(const Json& ring) {
  using Mismatch = UnresolvedHazard::Mismatch;
  using RanksCall = UnresolvedHazard::RanksCall;
  std::vector<RanksCall> calls;
  for (const Json& step : ring) calls.push_back(CallFromJson(step["call"]));
  std::ranges::stable_sort(calls, {}, &RanksCall::rank);
  const auto list = [](absl::Span<const RanksCall> some) {
    return absl::StrJoin(
        some, ", ", [](std::string* out, const RanksCall& one) {
          absl::StrAppend(out, "rank ", one.rank, " in ", one.call, " at ",
                          accel::internal::Printable(Location(one.stack)));
        });
  };
  Deadlocks::Verdict verdict{.has_send = AnyStep(ring, "series", Series::kSend),
                             .calls = list(calls)};
  // A ring of collectives alone is in the wrong order, whoever is waiting.
  if (AnyStep(ring, "is_imposed", true) &&
      (verdict.has_send || AnyStep(ring, "series", Series::kReceive)))
    return verdict;
  verdict.hazard = UnresolvedHazard::CollectiveMismatch(
      verdict.has_send ? Mismatch::kOfSends : Mismatch::kOfOrder,
      calls.size() <= 2 ? "the order of two calls"
                        : absl::StrCat("the order of a ring of ", calls.size(),
                                       " calls, which also has ",
                                       list(absl::MakeSpan(calls).subspan(2))),
      calls[0], calls[1 % calls.size()]);
  return verdict;
}

}  // namespace

Deadlocks::Deadlocks(Transport& transport, const Queues& queues,
                     std::function<void(Pending&, const Verdict&)> resolve)
    : transport_(transport), queues_(queues), resolve_(std::move(resolve)) {}

void Deadlocks::Listen() {
  transport_.Handle("probe", [this](const Address&, const Message& message) {
    Follow(message.header);
  });
  transport_.Handle("deadlock", [this](const Address&, const Message& message) {
    Resolve(message.header["ring"]);
  });
}

void Deadlocks::NoteSent(MessageKey message) {
  const int64_t number = std::exchange(std::get<4>(message), 0);
  last_sent_[message] = number;
}

// glibc 2.28, the oldest that accel takes, has neither gettid nor tgkill.
pid_t Deadlocks::ThreadId() { return static_cast<pid_t>(syscall(SYS_gettid)); }

bool Deadlocks::IsAutogradThread() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof(name));
  return std::string_view(name).starts_with("pt_autograd");
}

void Deadlocks::NoteCaller(const SimDevice* device) {
  if (!IsAutogradThread()) callers_[device].insert(ThreadId());
}

// Autograd's thread works for another, which is blocked meanwhile.
bool Deadlocks::AreCallersBlocked(const SimDevice* device) {
  std::erase_if(callers_[device], [](pid_t thread) {
    return syscall(SYS_tgkill, getpid(), thread, 0) != 0;
  });
  const auto free = std::ranges::count_if(callers_[device], [&](pid_t thread) {
    return std::ranges::count(host_waits_, thread, &HostWait::thread) == 0;
  });
  return free <=
         std::ranges::count(host_waits_, true, &HostWait::is_of_autograd);
}

void Deadlocks::LookFrom(Pending& exchange) {
  const Json probe = {{"kind", "probe"},
                      {"origin", transport_.address()},
                      {"number", ++probes_},
                      {"path", Json::array()}};
  for (Pending* const obstacle : queues_.ObstaclesTo(exchange))
    Visit(*obstacle, probe, /*is_imposed=*/false);
}

void Deadlocks::Visit(Pending& exchange, Json probe, bool is_imposed) {
  Json& path = probe["path"];
  const auto earlier = std::ranges::find_if(path, [&](const Json& step) {
    return step["process"] == transport_.address() && step["id"] == exchange.id;
  });
  if (earlier != path.end()) {
    path.erase(path.begin(), earlier);
    path[0]["is_imposed"] = is_imposed;
    for (const Json& step : path)
      transport_.Enqueue(step["process"],
                         {{"kind", "deadlock"}, {"ring", path}});
    return;
  }
  const int64_t number = probe["number"];
  if (std::exchange(exchange.probes[probe["origin"]], number) == number) return;
  const Member& member = *exchange.member;
  path.push_back({{"process", transport_.address()},
                  {"member", member.key()},
                  {"id", exchange.id},
                  {"series", exchange.series},
                  {"is_imposed", is_imposed},
                  {"call", CallAsJson(queues_.JobRankOf(member), exchange.call,
                                      exchange.stack)}});
  for (const int sender : exchange.missing) {
    probe["awaited"] = exchange.KeyFrom(sender);
    transport_.Enqueue(member.peers[sender].process, probe);
  }
}

void Deadlocks::Follow(const Json& probe) {
  const auto awaited = probe["awaited"].get<MessageKey>();
  const auto& [group, sender, receiver, series, number] = awaited;
  const auto member = queues_.members.find({group, sender});
  // A second round needs only the first, which every rank has begun.
  if (series == Series::kReducedSlice || member == queues_.members.end() ||
      number <= last_sent_[{group, sender, receiver, series, 0}])
    return;
  const auto visit_obstacles_to = [&](Pending& exchange, bool is_imposed) {
    for (Pending* const obstacle : queues_.ObstaclesTo(exchange))
      Visit(*obstacle, probe, is_imposed);
  };
  if (const auto queue = queues_.unfinished.find(member->first);
      queue != queues_.unfinished.end()) {
    // Even a call that is yet to be made comes after all that its member has.
    for (const std::shared_ptr<Pending>& exchange : queue->second) {
      const int to = std::get<2>(awaited);
      const bool is_awaited =
          exchange->parts.contains(to) && exchange->KeyTo(to) == awaited;
      if (is_awaited || exchange->launch == queue->second.back()->launch)
        visit_obstacles_to(*exchange, /*is_imposed=*/false);
      if (is_awaited) return;
    }
  }
  if (!AreCallersBlocked(member->second->device)) return;
  const auto now = std::chrono::steady_clock::now();
  for (const HostWait& wait : host_waits_) {
    if (wait.exchange->member->device == member->second->device &&
        wait.exchange->is_unfinished() &&
        now - wait.since >= kPatienceWithThreads)
      visit_obstacles_to(*wait.exchange, wait.waiter == Waiter::kSimulator);
  }
}

void Deadlocks::Resolve(const Json& ring) {
  for (const Json& step : ring) {
    const auto queue = queues_.unfinished.find(step["member"].get<MemberKey>());
    if (step["process"] != transport_.address() ||
        queue == queues_.unfinished.end())
      continue;
    for (const std::shared_ptr<Pending>& exchange : queue->second) {
      if (step["id"] == exchange->id) resolve_(*exchange, VerdictOn(ring));
    }
  }
}

}  // namespace accel::sim::internal::collectives
