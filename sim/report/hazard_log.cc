#include "accel/sim/report/hazard_log.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/sim/report/symbolize.h"

namespace accel::sim::internal {
namespace {

std::string Name(const TensorLabel& tensor) {
  return absl::StrCat(tensor.type, "[", absl::StrJoin(tensor.sizes, ", "),
                      "] on ", tensor.device);
}

auto Places(const Hazard& hazard) {
  return std::tie(hazard.kind, hazard.first.op, hazard.first.location,
                  hazard.second.op, hazard.second.location);
}

}  // namespace

HazardLog::HazardLog(const Timeline& timeline, Trace* trace,
                     Listener on_new_hazard)
    : timeline_(timeline),
      trace_(trace),
      on_new_hazard_(std::move(on_new_hazard)) {}

void HazardLog::ReportOnDevice(const Access& first, const Access& second,
                               int home) {
  const HazardKind kind = first.allocation == second.allocation
                              ? HazardKind::kStreamRace
                              : HazardKind::kBlockReuse;
  Add({kind, first.site, second.site}, second.stream,
      timeline_.idle_time(second.stream), [&] {
        const std::string& earlier = timeline_.name(first.stream);
        const std::string wait = absl::StrCat(
            "make ", timeline_.name(second.stream), " wait for ", earlier,
            " between the two: event.record(first), event.block(second), or "
            "second.Wait(first) in accel");
        Hazard hazard{kind, Name(first.tensor), Describe(first),
                      Describe(second), wait};
        if (kind == HazardKind::kStreamRace) return hazard;
        hazard.tensor += ", freed and reused as " + Name(second.tensor);
        if (first.stream != home) {
          hazard.fix = absl::StrCat(
              "call record_stream(", earlier,
              ") on the first tensor before it is freed, or make ",
              timeline_.name(home), " wait for that stream before the free");
        }
        return hazard;
      });
}

void HazardLog::ReportOnHost(const Access& copy, std::string_view action,
                             CallSite site) {
  const bool frees = action == "frees";
  const HazardKind kind = action == "reads"       ? HazardKind::kHostRead
                          : frees && !copy.writes ? HazardKind::kFreedSource
                                                  : HazardKind::kHostWrite;
  Add({kind, copy.site, site}, Trace::kHostLane, timeline_.host_time(), [&] {
    HazardAccess host{std::string(action), "the program", "the host",
                      "an unknown place"};
    if (site != nullptr) {
      const std::string op = OperatorOn(site);
      if (!frees) host.op = op.empty() ? "a raw pointer" : op;
      host.location = Location(site);
    }
    return Hazard{
        kind, Name(copy.tensor), Describe(copy), std::move(host),
        absl::StrCat(
            "wait for the copy first, with synchronize() on its event, stream "
            "or device, or copy with non_blocking=false",
            frees ? ", as accel::InstallCopyPolicy() does where it is needed"
                  : "")};
  });
}

std::vector<Hazard> HazardLog::Take() {
  known_.clear();
  return std::exchange(hazards_, {});
}

HazardAccess HazardLog::Describe(const Access& access) {
  return {access.writes ? "writes" : "reads", std::string(access.op),
          timeline_.name(access.stream), Location(access.site)};
}

const std::string& HazardLog::Location(CallSite site) {
  std::string& location = locations_[site];
  if (location.empty()) location = UserLocation(site);
  return location;
}

void HazardLog::Add(const Key& key, int lane, int64_t time,
                    absl::FunctionRef<Hazard()> describe) {
  const auto [entry, is_new_stack] = known_.try_emplace(key);
  if (is_new_stack) {
    Hazard hazard = describe();
    hazard.count = 0;
    // Different stacks may lead to the same two lines.
    entry->second =
        std::ranges::find_if(hazards_,
                             [&](const Hazard& other) {
                               return Places(other) == Places(hazard);
                             }) -
        hazards_.begin();
    if (entry->second == hazards_.size()) hazards_.push_back(std::move(hazard));
  }
  Hazard& hazard = hazards_[entry->second];
  if (++hazard.count == 1 && on_new_hazard_ != nullptr) on_new_hazard_(hazard);
  if (trace_ != nullptr)
    trace_->Hazard(lane, HazardKindName(hazard.kind),
                   (std::ostringstream() << hazard).str(), time);
}

}  // namespace accel::sim::internal
